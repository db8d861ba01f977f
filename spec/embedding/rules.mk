# make tarantool unpacks Debian's Tarantool in the build folder, with the libraries that it needs and this system lacks.
# Installing its packages would also add a service and a user. Elsewhere, TARANTOOL=PATH names one of your own.
.PHONY: tarantool

export TARANTOOL ?= $(abspath $(BUILD))/tarantool/tarantool

tarantool: $(TARANTOOL)

# A pattern, because a make with another BUILD inherits the path.
%/tarantool/tarantool:
	@rm -rf $(@D) && mkdir -p $(@D)
	@cd $(@D) && apt-get download -qq tarantool \
		$$(apt-get install --simulate --no-install-recommends tarantool | awk '/^Inst lib/ { print $$2 }') || \
		{ echo 'Tarantool could not be fetched. Run "apt-get update", or give TARANTOOL=PATH.' >&2; exit 1; }
	@cd $(@D) && for package in *.deb; do dpkg-deb -x $$package root && rm $$package || exit 1; done
	@printf '#!/bin/sh\nLD_LIBRARY_PATH="%s:%s" exec "%s" "$$@"\n' \
		$(addsuffix /$(shell $(CC) -print-multiarch),$(@D)/root/usr/lib $(@D)/root/lib) $(@D)/root/usr/bin/tarantool >$@
	@chmod +x $@

# Tarantool cannot load a sanitized module.
spec-programs: $(if $(SANITIZED),,$(TARANTOOL)) $(BUILD)/spec/throwing_host

$(BUILD)/objects/spec/embedding/%.cpp.o: spec/embedding/%.cpp | $(BUILD)/libraries-found
	@mkdir -p $(@D)
	@echo "  CXX   $<"
	@$(CXX) -std=c++17 -g -pthread -Wall -Wextra -Wshadow $(WERROR) -MMD -MP $(INCLUDES) $(SANITIZE) -c $< -o $@

$(BUILD)/spec/throwing_host: $(call objects,spec/embedding/throwing_host.cpp) $(BUILD)/libmoonq.a
	@mkdir -p $(@D)
	@echo "  LINK  $@"
	@$(LINK) $^ $(LIBS) -lstdc++ -o $@
