local new_project = require("spec.support.project")
local support = require("spec.support")

local TASKS = [[
  function tasks.held_until_open(ctx)
    note("starts", ctx.attempt)
    if not exists("open") then ctx:sleep("1h") end
  end]]

describe("a pause on SQLite", function()
  after_each(support.clean_up)

  -- A command first recovers the jobs of dead processes. The worker must hear of those, and the spec sends nothing
  -- else to the store while it waits, because any other commit would wake the worker too.
  it("wakes an idle worker for a job of another queue that it has recovered", function()
    local project = new_project("queues: {other: {}}", TASKS)
    local doomed = project:start_worker()
    project:command("enqueue held_until_open")
    project:await_notes("starts", 1)
    local runtime = project:open({ workers = 1, queues = { other = {} } })
    assert(runtime:submit("echo"):wait("1m"))
    project:write("open")
    doomed:signal("SIGKILL")
    doomed:finish()
    assert(runtime:pause("other"))
    assert.equal(2, #project:await_notes("starts", 2))
  end)
end)

describe("recovery on SQLite", function()
  after_each(support.clean_up)

  it("wakes an idle worker for the concurrency slot of a prefetched job that it cancels", function()
    local project = new_project("queues: {default: {concurrency: 1}}", TASKS)
    local doomed = project:start_worker()
    project:command("enqueue held_until_open")
    project:await_notes("starts", 1)
    project:command("enqueue held_until_open")
    -- The first job as it would be if a process without the limit had prefetched it, and it had then been cancelled.
    project:sql([[
      BEGIN IMMEDIATE;
      UPDATE jobs SET state = 'ready' WHERE state = 'running';
      UPDATE queues SET reserved = running, running = 0;
      UPDATE held SET cancelling = 1;
      COMMIT]])
    local runtime = project:open({ workers = 1, queues = { default = { concurrency = 1 }, own = {} } })
    assert(runtime:submit("echo", nil, { queue = "own" }):wait("1m"))
    project:write("open")
    doomed:signal("SIGKILL")
    doomed:finish()
    assert.equal(2, #project:await_notes("starts", 2))
  end)
end)
