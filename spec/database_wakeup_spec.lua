local new_project = require("spec.support.project")
local support = require("spec.support")

local TASKS = [[
  function tasks.held_until_open(ctx)
    note("starts", ctx.attempt)
    if not exists("open") then ctx:sleep("1h") end
  end]]

describe("an idle worker on SQLite", function()
  local project, doomed

  after_each(support.clean_up)

  local function start_job_in_another_process(yaml)
    project = new_project(yaml, TASKS)
    doomed = project:start_worker()
    project:command("enqueue held_until_open")
    project:await_notes("starts", 1)
  end

  -- Returns a runtime whose worker has run a job of `queue`, and is idle when the other process dies.
  local function outlive_that_process(queues, queue)
    local runtime = project:open({ workers = 1, queues = queues })
    assert(runtime:submit("echo", nil, { queue = queue }):wait("1m"))
    project:write("open")
    doomed:signal("SIGKILL")
    doomed:finish()
    return runtime
  end

  -- A command first recovers the jobs of dead processes. The worker must hear of those, and the spec sends nothing
  -- else to the store while it waits, because any other commit would wake the worker too.
  it("wakes for a job that the pause of another queue has recovered", function()
    start_job_in_another_process("queues: {other: {}}")
    local runtime = outlive_that_process({ other = {} }, "default")
    assert(runtime:pause("other"))
    assert.equal(2, #project:await_notes("starts", 2))
  end)

  it("wakes for the concurrency slot of a prefetched job that recovery cancels", function()
    start_job_in_another_process("queues: {default: {concurrency: 1}}")
    project:command("enqueue held_until_open")
    -- The first job as it would be if a process without the limit had prefetched it, and it had then been cancelled.
    project:sql([[
      BEGIN IMMEDIATE;
      UPDATE jobs SET state = 'ready' WHERE state = 'running';
      UPDATE queues SET reserved = running, running = 0;
      UPDATE held SET cancelling = 1;
      COMMIT]])
    outlive_that_process({ default = { concurrency = 1 }, own = {} }, "own")
    assert.equal(2, #project:await_notes("starts", 2))
  end)
end)
