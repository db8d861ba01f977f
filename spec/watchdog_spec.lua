local process = require("spec.support.process")
local support = require("spec.support")

local RUNAWAYS = "spec/cases/runaways.lua"
local HEALTHY = { name = "healthy.lua", source = "return { healthy = function() return jit.status() end }" }
-- RUNAWAY_ROUNDS=200 makes a long run of it.
local ROUNDS = tonumber(os.getenv("RUNAWAY_ROUNDS")) or 2

local function runaways_in(script)
  local names = {}
  for name in pairs(dofile(script)) do
    names[#names + 1] = not name:find("^stuck_") and name or nil
  end
  table.sort(names)
  return names
end

local function open_with(script, workers)
  return support.open(nil, { workers = workers, scripts = { script, HEALTHY }, limits = { memory = "16MiB" } })
end

local function submit_runaway(runtime, name, spin_timeout)
  return assert(runtime:submit(name, nil, { timeout = name:find("^hog_") and "30s" or spin_timeout }))
end

local function assert_stopped(future)
  local job = assert(future:wait())
  assert.same({ job.task, job.task:find("^hog_") and "memory" or "timeout" }, { job.task, job.error.kind })
end

describe("the watchdog", function()
  after_each(support.clean_up)

  for script, timeout in pairs({ [RUNAWAYS] = "300ms", ["spec/cases/more_runaways.lua"] = "50ms" }) do
    for _, name in ipairs(runaways_in(script)) do
      it("stops " .. name .. ", and the next job succeeds", function()
        local runtime = open_with(script, 1)
        assert_stopped(submit_runaway(runtime, name, timeout))
        assert.is_true(support.run(runtime, "healthy").result)
        assert.equal(0, runtime:stats().stuck)
      end)
    end
  end

  it("reports a finalizer that raises while a payload is decoded, whatever its message", function()
    local source = [[return { it = function()
      collectgarbage()
      getmetatable(newproxy(true)).__gc = function() error("cannot unmap shared memory", 0) end
    end }]]
    local runtime = support.open(nil, { scripts = { { name = "it.lua", source = source }, HEALTHY }, workers = 1 })
    local payload = {}
    for index = 1, 100000 do
      payload[index] = {}
    end
    assert.equal("done", support.run(runtime, "it").state)
    local job = assert(runtime:submit("healthy", payload, { retry = { count = 0 } })):wait()
    assert.equal("a finalizer raised an error", job.error.message)
  end)

  for _, workers in ipairs({ 1, 8 }) do
    it(("stops runaway after runaway on %d workers, and nothing grows #full"):format(workers), function()
      local runtime = open_with(RUNAWAYS, workers)
      local function run_rounds(count)
        for _ = 1, count do
          local futures = {}
          for i, name in ipairs(runaways_in(RUNAWAYS)) do
            futures[i] = submit_runaway(runtime, name, ROUNDS > 2 and "300ms" or "30ms")
          end
          require("pl.tablex").foreachi(futures, assert_stopped)
        end
        support.run(runtime, "healthy")
        return support.resources()
      end
      local before, kibibytes_before = run_rounds(2)
      local after, kibibytes_after = run_rounds(ROUNDS)
      assert.same(before, after)
      assert.equal(0, runtime:stats().stuck)
      -- A leaked state is 16 MiB here. A sanitizer holds freed memory back on purpose.
      assert.is_true(support.sanitized or kibibytes_after < kibibytes_before + 12 * 1024)
    end)
  end

  it("asks a task to stop before it uses force, and keeps the state of a task that stops by itself", function()
    local runtime = support.open(
      [[function tasks.polite(ctx) while not ctx:cancelled() do end reason = ctx:cancelled() return "too late" end
      function tasks.reason() return reason end]],
      { limits = { stop_grace = "1m" } }
    )
    local job = support.run(runtime, "polite", nil, { timeout = "5ms" })
    assert.same(
      { "timeout", "the attempt ran past its timeout of 5ms" },
      { job.error.kind, job.error.message, job.result }
    )
    assert.equal("timeout", support.run(runtime, "reason").result)
  end)

  it("replaces the state after a forced stop, and says where the task was", function()
    local runtime = support.open([[function tasks.spin() poisoned = true
      while true do end end
      function tasks.poisoned() return poisoned end]])
    support.assert_contains("tasks.lua:2", support.run(runtime, "spin", nil, { timeout = "200ms" }).error.traceback)
    assert.is_nil(support.run(runtime, "poisoned").result)
  end)

  for _, isolation in ipairs({ "thread", "process" }) do
    it("replaces the state when a stop has raised an error, with isolation " .. isolation, function()
      local runtime = support.open(
        [[function tasks.sleep(ctx) begun = true ctx:sleep("1h") end
        function tasks.swallow(ctx) begun = true pcall(ctx.exec, ctx, { "sleep", "1000" }) end
        function tasks.give_up(ctx) begun = true while not ctx:cancelled() do end error("stopped") end
        function tasks.begun() return begun end]],
        {
          executable = require("spec.support.process").moonq,
          queues = { default = { isolation = isolation } },
          limits = { stop_grace = "1m" },
        }
      )
      for _, task in ipairs({ "sleep", "swallow", "give_up" }) do
        assert.equal("timeout", support.run(runtime, task, nil, { timeout = "20ms" }).error.kind)
        assert.is_nil(support.run(runtime, "begun").result, task)
      end
    end)
  end

  it("makes a cancel final, through pcall and whatever retries remain", function()
    local runtime = support.open([[
      function tasks.spin(ctx) ctx:progress(0) while true do pcall(function() while true do end end) end end
      function tasks.swallow(ctx) ctx:progress(0) pcall(ctx.sleep, ctx, "1h") return ctx:cancelled() end]])
    for _, task in ipairs({ "spin", "swallow" }) do
      local future = runtime:submit(task, nil, { retry = { count = 5, delay = 0 } })
      support.await_progress(runtime, future.id)
      assert(future:cancel())
      local job = support.outcome(future)
      assert.same({ "cancelled", 1 }, { job.state, job.attempts, job.result })
    end
  end)

  it("cuts on_stop short after a forced stop, since the job's outcome waits for it", function()
    local runtime = support.open(
      [[moonq.on_stop(function() while stopped do end end)
      function tasks.spin() stopped = true while true do end end]],
      { limits = { load = "none" } }
    )
    assert.equal("timeout", support.run(runtime, "spin", nil, { timeout = "5ms" }).error.kind)
  end)

  it("gives each state that it makes random numbers of its own", function()
    local runtime =
      support.open("function tasks.draw() return math.random() end function tasks.spin() while true do end end")
    local first = support.run(runtime, "draw").result
    support.run(runtime, "spin", nil, { timeout = "1ms" })
    assert.not_equal(first, support.run(runtime, "draw").result)
  end)

  it("still calls a script's own trace handler", function()
    local body = "local n = 0 jit.attach(function() n = n + 1 end, 'trace') for _ = 1, 1e4 do end return n > 0"
    assert.is_true(support.run_body(body).result)
  end)

  it("never stops the job that follows one which ends close to its timeout or cancel #full", function()
    local runtime = support.open(
      [[function tasks.close_call(ctx, margin) while ctx:remaining() > margin do end end
      function tasks.brief(_, turns) for _ = 1, turns do os.time() end end
      function tasks.innocent(ctx) ctx:sleep(0) for _ = 1, 100 do assert(not ctx:cancelled()) end end]],
      { limits = { stop_grace = 0 } }
    )
    local endings = { done = 0, failed = 0, cancelled = 0 }
    math.randomseed(1)
    for i = 1, support.sanitized and 4000 or 100000 do
      local timed = i % 2 == 0
      local risky = timed and runtime:submit("close_call", math.random() * 3e-5 - 1e-9, { timeout = 6e-5 })
        or runtime:submit("brief", math.random(2000))
      local innocent = runtime:submit("innocent")
      for _ = 1, timed and 0 or math.random(4000) do
        os.time()
      end
      if not timed then
        risky:cancel()
      end
      assert(innocent:wait().state == "done", "an innocent job was stopped")
      local state = risky:wait().state
      endings[state] = endings[state] + 1
    end
    assert.is_true(endings.done > 0 and endings.failed > 0 and endings.cancelled > 0)
  end)
end)

describe("the memory limit", function()
  after_each(support.clean_up)

  local TASKS = [[
    function tasks.churn(_, live_mebibytes)
      local live = {}
      while collectgarbage("count") < live_mebibytes * 1024 do
        for _ = 1, 1000 do live[#live + 1] = ("x"):rep(500) .. #live end
        collectgarbage()
      end
      for i = 1, 1e6 do garbage = { i, i, i, i } end
    end
    function tasks.large() return #("x"):rep(4e6) end
    function tasks.stop_collector() collectgarbage("stop") end]]

  it("is not reached by garbage, even beside live data of three quarters of the limit", function()
    local runtime = support.open(TASKS, { limits = { memory = "16MiB" } })
    assert.is_nil(support.run(runtime, "churn", 12).error)
  end)

  it("charges no job for what an earlier one left behind", function()
    local runtime = support.open(TASKS, { limits = { memory = "16MiB" } })
    support.run(runtime, "churn", 12)
    assert.is_nil(support.run(runtime, "large").error)
    support.run(runtime, "stop_collector")
    assert.is_nil(support.run(runtime, "churn", 0).error)
  end)
end)

describe("a worker that is stuck #full", function()
  after_each(support.clean_up)

  local PRELUDE = [[
    local moonq = require("moonq")
    local function open(script, limits)
      return assert(moonq.open({ workers = 1, limits = limits, defaults = { timeout = "50ms" },
        scripts = { script, { name = "healthy.lua", source = "return { healthy = function() end }" } } }))
    end
    -- On a busy machine a task can be stopped before it has come to the place where it gets stuck.
    local function run_until_stuck(runtime, task, options)
      local job
      repeat job = runtime:submit(task, nil, options):wait() until runtime:stats().stuck > 0
      return job
    end
    local function threads() return #require("posix.dirent").dir("/proc/self/task") end
    -- A thread that has been abandoned gets a core only when nothing else wants it.
    local function await_threads(count)
      while threads() > count do require("posix.poll").poll({}, 1) end
    end
  ]]

  -- Opening a pipe for reading goes on through signals until the host opens the other end.
  local GATED = support.script([[
    function tasks.gated() os.execute("cat gate") while true do end end
    tasks.picky = { run = tasks.gated, retry_if = function(err) return err.kind ~= "timeout" end }]])

  for _, name in ipairs({ "stuck_in_pattern", "stuck_in_shell" }) do
    it("in " .. name .. " is abandoned, the queue goes on, and the host can exit", function()
      local host = process.run_lua(
        PRELUDE
          .. ([[
        local runtime = open("runaways.lua")
        print(run_until_stuck(runtime, %q).error.kind, runtime:submit("healthy", nil, { timeout = 60 }):wait().state)
        print(runtime:stats().workers, runtime:stats().stuck)]]):format(name),
        { ["runaways.lua"] = process.read(RUNAWAYS) }
      )
      assert.equal("timeout\tdone\n1\t1\n", host.out)
      support.assert_contains("a worker is stuck", host.err)
    end)
  end

  it("blocks drain and close, and cleans up if it returns, even after close", function()
    local host = process.run_lua(PRELUDE .. [[
      os.execute("mkfifo gate")
      local runtime = open("gated.lua")
      local at_rest = threads()
      print(run_until_stuck(runtime, "picky", { tag = "t", retry = { count = 3 } }).attempts)
      print(select(3, runtime:drain("1ms", { tag = "t" })), runtime:drain(0, { tag = "other" }))
      io.open("gate", "w"):close()
      print(runtime:drain(60, { tag = "t" }), runtime:stats().stuck)
      run_until_stuck(runtime, "gated")
      print((select(3, runtime:close())))
      io.open("gate", "w"):close()
      -- The worker's, the watchdog's and the log's.
      await_threads(at_rest - 3)]], { ["gated.lua"] = GATED })
    assert.equal("1\ntimeout\ttrue\ntrue\t0\ntimeout\n", host.out)
  end)

  it("is not replaced past limits.stuck, until one returns", function()
    local host = process.run_lua(PRELUDE .. [[
      os.execute("mkfifo gate")
      local runtime = open("gated.lua", { stuck = 0 })
      local at_rest = threads()
      print(run_until_stuck(runtime, "gated").error.kind)
      local waiting = runtime:submit("healthy", nil, { timeout = 60 })
      print(runtime:stats().workers, (select(3, waiting:wait())))
      io.open("gate", "w"):close()
      print(waiting:wait(60).state)
      await_threads(at_rest)]], { ["gated.lua"] = GATED })
    assert.equal("timeout\n0\tunavailable\ndone\n", host.out)
    support.assert_contains("more than limits.stuck (0)", host.err)
  end)

  it("in a finalizer, as its state is replaced, still has its job recorded", function()
    local script = support.script([[function tasks.it()
      guard = newproxy(true)
      getmetatable(guard).__gc = function() while true do end end
      while true do end
    end]])
    local host = process.run_lua(
      PRELUDE
        .. [[
      local runtime = open("finalizer.lua", { load = "500ms" })
      print(run_until_stuck(runtime, "it").error.kind, runtime:submit("healthy", nil, { timeout = 60 }):wait().state)]],
      { ["finalizer.lua"] = script }
    )
    assert.equal("timeout\tdone\n", host.out)
  end)

  it("in closing a program's pipe after a forced stop does not delay the job's outcome", function()
    local host = process.run_lua(
      PRELUDE
        .. [[
      os.execute("mkfifo gate")
      local runtime = open("piped.lua", { load = "none" })
      print(run_until_stuck(runtime, "it").error.kind)
      io.open("gate", "w"):close()]],
      { ["piped.lua"] = support.script('function tasks.it() pipe = io.popen("cat gate") while true do end end') }
    )
    assert.equal("timeout\n", host.out)
  end)

  it("while it loads names its script", function()
    local files =
      { ["slow.lua"] = 'string.find(("a"):rep(60), ("a*"):rep(30) .. "b")', ["moonq.yaml"] = "limits: {load: 50ms}" }
    local check = support.command("check --script slow.lua", files)
    assert.equal(2, check.status)
    support.assert_contains("slow.lua: loading did not end within limits.load (50ms)", check.err)
  end)
end)
