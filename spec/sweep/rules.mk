# make sweep fails every allocation, thread and descriptor of every scenario in turn, under ASan. The specs try a sample.
.PHONY: sweep

SWEEP_OBJECTS := $(call objects,$(wildcard spec/sweep/*.c))

# malloc is called before a sanitizer is ready, and the compiler must not treat these files' malloc as the built-in one.
$(call objects,$(addprefix spec/sweep/,allocator.c faults.c leaks.c)): COMPILE += -fno-sanitize=all -fno-builtin

# The command, as one function, and the library. Their inner names would clash with the sweep's.
# batch.c wraps the command's call of moonq_submit, which this link would otherwise resolve.
$(BUILD)/objects/spec/sweep/moonq.o: $(COMMAND_OBJECTS) $(BUILD)/objects/whole.o
	@mkdir -p $(@D)
	@$(CC) -r -nostdlib -Wl,--force-group-allocation,--wrap=moonq_submit $(CFLAGS) $(SANITIZE) $(WHOLE_LIBRARY) $(WHOLE_LIBRARY_OUTPUT) $^ -o $@
	@$(OBJCOPY) --redefine-sym main=command_main --wildcard --keep-global-symbol=command_main --keep-global-symbol='moonq_*' $@

$(BUILD)/spec/sweep: $(SWEEP_OBJECTS) $(BUILD)/objects/spec/sweep/moonq.o
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) $^ $$(nm --defined-only $(SWEEP_OBJECTS) | sed -n 's/.* __wrap_/-Wl,--wrap=/p') $(LIBS) -o $@

# ThreadSanitizer would only repeat what the other builds try, at several times the cost.
spec-programs: $(if $(findstring =thread,$(SANITIZE)),,$(BUILD)/spec/sweep)

sweep:
	@.ci/packages install build test
	@SWEEP=all $(MAKE) sanitize-address SPECS="spec/sweep_spec.lua --verbose"
