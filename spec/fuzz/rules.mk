# make fuzz runs each target of this folder under libFuzzer, ASan and UBSan, and fails if any finds a fault.
# make fuzz FUZZ_TARGETS="cron units" FUZZ_SECONDS=60 FUZZ_JOBS=2 chooses which, for how long, and how many at once.
# The corpus that a target grows, its log and what it finds are in build/fuzz/runs/TARGET.
.PHONY: fuzz fuzz-runs

FUZZ_ABSENT := $(if $(filter 0,$(WITH_REDIS)),redis) $(if $(filter 0,$(WITH_ROCKETMQ)),rocketmq) \
	$(if $(filter 0,$(WITH_SERVER)),api)
export FUZZ_BUILT := $(filter-out $(FUZZ_ABSENT),$(sort $(basename $(notdir $(wildcard spec/fuzz/targets/*.c)))))
FUZZ_TARGETS ?= $(FUZZ_BUILT)
FUZZ_SECONDS ?= 600
FUZZ_JOBS ?= $(JOBS)
FUZZ_CC ?= clang

FUZZ_OBJECTS := $(call objects,spec/fuzz/fuzz.c spec/fuzz/jobs.c $(FUZZ_BUILT:%=spec/fuzz/targets/%.c) \
	$(if $(filter rocketmq,$(FUZZ_BUILT)),spec/fuzz/proxy.c))

# The targets take little of a run's time, and the suite waits for them to be compiled.
$(FUZZ_OBJECTS): COMPILE += -O0

# The targets use Jansson as a second opinion on what is JSON.
$(FUZZ_OBJECTS): COMPILE += $(shell $(PKG_CONFIG) --cflags jansson)
$(BUILD)/spec/tests $(BUILD)/fuzzer: LIBS += $(shell $(PKG_CONFIG) --libs jansson)

$(BUILD)/spec/tests: $(FUZZ_OBJECTS) $(call objects,spec/fuzz/replay.c)

$(BUILD)/fuzzer: $(FUZZ_OBJECTS) $(call objects,spec/fuzz/libfuzzer.c) $(LIBRARY_OBJECTS)
	@echo "  LINK  $@"
	@$(LINK) -fsanitize=fuzzer $^ $(LIBS) -o $@

fuzzing = $(MAKE) BUILD=$(BUILD)/fuzz CC=$(FUZZ_CC) WHOLE_LIBRARY= CFLAGS='-O1 -g' \
	SANITIZE='-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer'

fuzz:
	@.ci/packages install build fuzz
	@$(fuzzing) -j$(JOBS) $(BUILD)/fuzz/fuzzer
	@$(fuzzing) -j$(FUZZ_JOBS) --keep-going fuzz-runs

fuzz-runs: $(FUZZ_TARGETS:%=fuzz-run-%)

fuzz-run-%: $(BUILD)/fuzzer
	@LUAJIT=$(LUAJIT) spec/fuzz/run $< $* $(FUZZ_SECONDS) $(BUILD)/runs/$*
