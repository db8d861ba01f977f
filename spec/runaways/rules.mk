# make test-runaways stops each runaway of spec/cases many times. The other two targets do so in other hosts.
#   ROUNDS=1000   the stops of each runaway
#   FILTER=hog_   a Lua pattern that chooses runaways by file or name
#   BUSY=20       the busy processes to run beside; none by default
#   HOSTS=2       the processes that divide the runaways among them; by default 1, and one more for every two busy ones
#   WORKERS, SEED the workers of each host, and the seed of the timeouts
.PHONY: runaways-module test-runaways test-runaways-luajit2 test-runaways-tarantool

# run_runaways HOST
run_runaways = LUA_CPATH='$(abspath $(BUILD))/?.so;;' $(1) spec/runaways/run.lua

runaways-module:
	@.ci/packages install build
	@$(MAKE) -j$(JOBS) all >/dev/null

test-runaways: runaways-module
	@$(call run_runaways,$(LUAJIT))

# The module uses its host's LuaJIT, so one build serves all three.
test-runaways-luajit2: runaways-module | $(LUAJIT2)
	@LD_LIBRARY_PATH=$(LUAJIT2_LIBRARIES) $(call run_runaways,$(LUAJIT2)/bin/luajit)

test-runaways-tarantool: runaways-module tarantool
	@$(call run_runaways,$$TARANTOOL)
