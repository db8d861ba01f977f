local runaways = require("spec.support.runaways")
local support = require("spec.support")

local RUNAWAYS = "spec/cases/runaways/plain.lua"
local HEALTHY = { name = "healthy.lua", source = "return { healthy = function() return jit.status() end }" }

local function open_with(script, workers)
  return support.open(nil, { workers = workers, scripts = { script, HEALTHY }, limits = { memory = "16MiB" } })
end

local function submit_runaway(runtime, name)
  return assert(runtime:submit(name, nil, { timeout = name:find("^hog_") and "30s" or "30ms" }))
end

local function assert_stopped(future)
  local job = assert(future:wait())
  assert.same({ job.task, job.task:find("^hog_") and "memory" or "timeout" }, { job.task, job.error.kind })
end

describe("the watchdog", function()
  after_each(support.clean_up)

  for _, runaway in ipairs(runaways.list()) do
    it("stops " .. runaway.name .. ", and the next job succeeds", function()
      local runtime = open_with(runaway.script, 1)
      assert_stopped(submit_runaway(runtime, runaway.name))
      assert.is_true(support.run(runtime, "healthy").result)
      assert.equal(0, runtime:stats().stuck)
    end)
  end

  for _, workers in ipairs({ 1, 8 }) do
    it(("stops runaway after runaway on %d workers, and nothing grows #full"):format(workers), function()
      local runtime = open_with(RUNAWAYS, workers)
      local function run_rounds(count)
        for _ = 1, count do
          local futures = {}
          for name in pairs(dofile(RUNAWAYS)) do
            futures[#futures + 1] = submit_runaway(runtime, name)
          end
          require("pl.tablex").foreachi(futures, assert_stopped)
        end
        support.run(runtime, "healthy")
        return support.resources()
      end
      local before, kibibytes_before = run_rounds(2)
      local after, kibibytes_after = run_rounds(2)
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
