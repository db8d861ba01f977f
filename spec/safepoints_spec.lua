-- Stopping borrows a mode of LuaJIT's profiler, and must get along with everything else that uses it.
local process = require("spec.support.process")
local support = require("spec.support")

local SPIN = support.script([[function tasks.spin() jit.on() while true do end end
  function tasks.compiles() return (jit.status()) end]])

describe("safepoints", function()
  after_each(support.clean_up)

  it("unwind the stack, so that a stopped state's data is intact for on_stop", function()
    local path = process.folder() .. "/sums"
    local runtime = support.open(
      [[local turns, sum = 0, 0
      moonq.on_stop(function()
        collectgarbage()
        io.open(moonq.settings.path, "a"):write(tostring(turns >= 1e4 and math.abs(sum - turns * 2) <= 2)):close()
      end)
      function tasks.spin(ctx)
        for i = 1, 1e18 do turns, sum = turns + 1, sum + 2 if i == 1e4 then ctx:progress(0) end end
      end]],
      { settings = { path = path } }
    )
    local future = runtime:submit("spin")
    support.await_progress(runtime, future.id)
    future:cancel()
    assert.equal("cancelled", support.outcome(future).state)
    assert.equal("true", process.read(path))
  end)

  it("are in a loop that is compiled at the very end of the Lua stack", function()
    local runtime = support.open(
      [[local function down(levels, call) return 1 + (levels > 0 and down(levels - 1, call) or call()) end
      jit.off(down)
      function tasks.spin(ctx, locals)
        local fits, overflows = 1, 65536
        while overflows - fits > 1 do
          local levels = math.floor((fits + overflows) / 2)
          if pcall(down, levels, function() return 0 end) then fits = levels else overflows = levels end
        end
        loadstring("local i = 0 while i < 1000 do i = i + 1 end")()
        local spin = loadstring("local a" .. (", a"):rep(locals) .. " for _ = 1, 1e18 do end")
        ctx:progress(0)
        pcall(down, fits - 16, spin)
        while true do end
      end]],
      { limits = { stop_grace = "10ms" } }
    )
    for locals = 24, 48, 4 do
      local future = runtime:submit("spin", locals)
      support.await_progress(runtime, future.id)
      future:cancel()
      assert.same({ "cancelled", 0 }, { support.outcome(future).state, runtime:stats().stuck })
    end
  end)

  it("leave a host's profiler running, and never call it from a worker", function()
    local host = process.run_lua(
      [[local profiler, samples = require("jit.profile"), 0
      profiler.start("li1", function(thread)
        assert(not profiler.dumpstack(thread, "l", 1):find("tasks.lua"))
        samples = samples + 1
      end)
      local runtime = assert(require("moonq").open({ scripts = { "tasks.lua" }, limits = { stop_grace = 0 } }))
      for _ = 1, 20 do assert(runtime:submit("spin", nil, { timeout = "2ms" }):wait().error.kind == "timeout") end
      local before = samples
      while samples == before do
        os.time()
      end
      profiler.stop()
      print(runtime:submit("compiles"):wait().result, runtime:stats().stuck)
      runtime:close()]],
      { ["tasks.lua"] = SPIN }
    )
    assert.equal("true\t0\n", host.out)
  end)

  it("leave a host's profiling timer as it was", function()
    local host = process.run_lua(
      [[local ffi = require("ffi")
      ffi.cdef("int setitimer(int, long *, long *); int getitimer(int, long *);")
      local ITIMER_PROF, timer = 2, ffi.new("long[4]", { 1000, 0, 1000, 0 })
      ffi.C.setitimer(ITIMER_PROF, timer, nil)
      assert(require("moonq").open({ scripts = { "tasks.lua" } })):close()
      ffi.C.getitimer(ITIMER_PROF, timer)
      print(tonumber(timer[0]))]],
      { ["tasks.lua"] = SPIN }
    )
    assert.equal("1000\n", host.out)
  end)

  it("let a script profile itself, and watch its own traces", function()
    local job = support.run_body([[local profiler, samples, events = require("jit.profile"), 0, 0
      jit.attach(function() events = events + 1 end, "trace")
      profiler.start("i1", function() samples = samples + 1 end)
      while samples == 0 or events == 0 do os.time() end
      profiler.stop()
      return true]])
    assert.is_true(job.result)
  end)

  it("give way to the interpreter, with a warning, in a LuaJIT where they do not work", function()
    local folder = process.folder({ ["absent.c"] = "void luaJIT_profile_start(void) {}" })
    local compiler = process.run({ "cc", "-shared", "-fPIC", "absent.c", "-o", "absent.so" }, { folder = folder })
    assert.equal(0, compiler.status)
    local batch = support.command("batch --script tasks.lua --workers 2 --ordered", { ["tasks.lua"] = SPIN }, {
      input = '{"task": "spin", "timeout": "50ms"}\n{"task": "compiles"}\n',
      env = { LD_PRELOAD = folder .. "/absent.so", ASAN_OPTIONS = "verify_asan_link_order=0" },
    })
    assert.matches('"kind":"timeout".*\n.*"result":false', batch.out)
    assert.equal(1, select(2, batch.err:gsub("scripts run with the compiler off", "")))
    assert.not_matches("stuck", batch.err)
  end)

  it("are not needed for a panic of LuaJIT, which fails only its job", function()
    -- LuaJIT panics when a compiled call into C calls back into Lua.
    local runtime = support.open([[local ffi = require("ffi")
      ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const void *, const void *));")
      local numbers = ffi.new("int[2]")
      local compare = ffi.cast("int (*)(const void *, const void *)", function() return 0 end)
      function tasks.panic() for i = 1, 1000 do ffi.C.qsort(numbers, math.floor(i / 1000) * 2, 4, compare) end end
      function tasks.healthy() return true end]])
    local failure = support.run(runtime, "panic").error
    assert.same({ "panic", "bad callback" }, { failure.kind, failure.message })
    assert.is_true(support.run(runtime, "healthy").result)
  end)
end)
