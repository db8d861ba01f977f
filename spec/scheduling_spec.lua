local support = require("spec.support")

local TASKS = [[
  local order = {}
  function tasks.note(_, label) order[#order + 1] = label end
  function tasks.order() return table.concat(order) end
  function tasks.block(ctx) ctx:progress(0) ctx:sleep("1h") end]]

describe("the scheduler", function()
  after_each(support.clean_up)

  -- Enqueues while the only worker is held, and returns the order in which the notes then ran.
  local function order_of(configuration, enqueue)
    local runtime = support.open(TASKS, configuration)
    local blocker = runtime:enqueue("block")
    support.await_progress(runtime, blocker)
    enqueue(runtime)
    assert(runtime:cancel(blocker))
    assert(runtime:drain(support.timeout))
    return support.run(runtime, "order").result
  end

  local LONG_GRACE = { stop_grace = "1m" }

  it("runs higher priorities first, and equal ones in order", function()
    local order = order_of({ limits = LONG_GRACE, tasks = { note = { priority = 1 } } }, function(runtime)
      for label, priority in ("a0 b1 c9 d0 e9 f1"):gmatch("(%a)(%d)") do
        runtime:enqueue("note", label, priority ~= "1" and { priority = tonumber(priority) } or nil)
      end
    end)
    assert.equal("cebfad", order)
  end)

  it("shares starts by weight, so that no busy queue starves", function()
    local queues = { a = { weight = 6 }, b = { weight = 3 }, c = { weight = 1 } }
    local order = order_of({ limits = LONG_GRACE, queues = queues }, function(runtime)
      for name in pairs(queues) do
        for _ = 1, 600 do
          runtime:enqueue("note", name, { queue = name, priority = name == "a" and 100 or 0 })
        end
      end
    end)
    for first = 1, 991, 10 do
      local turn = order:sub(first, first + 9)
      assert.same(
        { 6, 3, 1 },
        { select(2, turn:gsub("a", "")), select(2, turn:gsub("b", "")), (select(2, turn:gsub("c", ""))) }
      )
    end
  end)

  it("starts no delayed job early", function()
    local runtime = support.open(TASKS, { workers = 3 })
    local now = support.run(runtime, "order").finished_at
    local futures = {}
    for i = 1, 300 do
      local wait = (i * 7 % 50) / 1000
      futures[assert(runtime:submit("order", wait, i % 2 == 0 and { delay = wait } or { at = now + wait }))] = i
    end
    for future, i in pairs(futures) do
      local job = support.outcome(future)
      assert.is_true(job.started_at >= (i % 2 == 0 and job.enqueued_at or now) + job.payload - 1e-6)
    end
  end)

  it("runs as many jobs at once as it has workers, and no more", function()
    local runtime = support.open(TASKS, { workers = 5 })
    for i = 1, 7 do
      local id = runtime:enqueue("block")
      assert(i > 5 or support.await_progress(runtime, id))
    end
    local stats = runtime:stats()
    assert.same({ 5, 5, 2 }, { stats.workers, stats.busy, stats.queues.default.ready })
  end)

  it("wakes every worker that a burst needs", function()
    local runtime = support.open(TASKS, { workers = 8 })
    for _ = 1, 50 do
      local entry = { task = "block" }
      for _, id in ipairs(runtime:enqueue_many({ entry, entry, entry, entry, entry, entry, entry, entry })) do
        support.await_progress(runtime, id)
      end
      assert.equal(8, runtime:cancel({}))
      assert(runtime:drain(support.timeout))
    end
  end)

  it("refuses a job past the capacity, and accepts one again once the queue is shorter", function()
    local runtime = support.open(TASKS, { queues = { default = { capacity = 2 } } })
    runtime:enqueue("block")
    local id = runtime:enqueue("order", nil, { delay = "1h" })
    support.assert_refused("full", 'queue "default" is full', runtime:enqueue("order"))
    assert(runtime:cancel(id))
    assert(runtime:enqueue("order"))
  end)

  it("releases a job whose task it does not have, without using an attempt", function()
    local runtime = support.open(TASKS, { tasks = { elsewhere = {} } })
    local job = support.await_state(runtime, runtime:enqueue("elsewhere"), "scheduled")
    assert.same({ 0 }, { job.attempts, job.error })
  end)

  it("accepts any task name only if it knows no tasks", function()
    support.assert_refused(
      "invalid",
      'unknown task "ordre"; did you mean "order"?',
      support.open(TASKS):enqueue("ordre")
    )
    local client = support.open(nil, { workers = 0, scripts = {} })
    assert.equal("ready", client:job(assert(client:enqueue("anything"))).state)
    assert.equal(0, client:stats().workers)
  end)
end)
