local support = require("spec.support")

local TASKS = [[
  function tasks.nap(ctx) ctx:sleep("5ms") return "rested" end
  function tasks.flaky(ctx) ctx:sleep("5ms") assert(ctx.attempt == 3) end
  function tasks.parent(ctx) ctx:sleep("5ms") assert(ctx:enqueue("nap")) end
  function tasks.spin(ctx) ctx:progress(0) while true do end end
  function tasks.heed(ctx, succeeds)
    while not ctx:cancelled() do ctx:sleep("1ms") end
    return succeeds and ctx:cancelled(), "gave up"
  end]]

describe("a shutdown", function()
  local runtime

  before_each(function()
    runtime = support.open(TASKS, { queues = { held = {} }, defaults = { retry = { count = 2, delay = "5ms" } } })
  end)
  after_each(support.clean_up)

  local function close_and_count(grace)
    local states = {}
    runtime:on_finish(function(job)
      states[job.state] = (states[job.state] or 0) + 1
    end)
    runtime:resume("held")
    assert(runtime:close({ grace = grace }))
    return states
  end

  it("runs the ready jobs, their retries and their children", function()
    runtime:pause("held")
    for _, task in ipairs({ "nap", "nap", "parent", "flaky" }) do
      runtime:enqueue(task, nil, { queue = "held" })
    end
    assert.same({ done = 5 }, close_and_count(support.timeout))
  end)

  it("cancels delayed jobs, paused ones, and retries that are due after the grace", function()
    runtime:pause("held")
    local late_retry = runtime:submit("flaky", nil, { retry = { delay = "2h" } })
    local futures =
      { late_retry, runtime:submit("nap", nil, { delay = "1m" }), runtime:submit("nap", nil, { queue = "held" }) }
    assert(runtime:close({ grace = "1h" }))
    for _, future in ipairs(futures) do
      assert.equal("cancelled", future:wait().state)
    end
  end)

  it("warns a running job once nothing is left to start, and a job that then succeeds is done", function()
    local future = runtime:submit("heed", true)
    assert(runtime:close({ grace = "1h" }))
    assert.same({ "done", "shutdown" }, { future:wait().state, future:wait().result })
  end)

  it("cancels a job that fails at the shutdown warning, and does not retry it as well", function()
    local future = runtime:submit("heed", false, { on_failure = "nap" })
    assert.same({ cancelled = 1 }, close_and_count("1h"))
    assert.equal(0, future:wait().attempts)
  end)

  it("stops what runs at the end of the grace, and cancels what never started", function()
    support.await_progress(runtime, runtime:enqueue("spin"))
    runtime:enqueue("nap")
    assert.same({ cancelled = 2 }, close_and_count("10ms"))
  end)

  it("does not wait in a client, which could run nothing", function()
    local client = support.open(TASKS, { workers = 0 })
    local future = client:submit("nap")
    assert(client:close({ grace = "1h" }))
    assert.equal("cancelled", future:wait().state)
  end)
end)
