local new_project = require("spec.support.project")
local support = require("spec.support")

describe("a pause on SQLite", function()
  after_each(support.clean_up)

  -- A command first recovers the jobs of dead processes. The worker must hear of those, and the spec sends nothing
  -- else to the store while it waits, because any other commit would wake the worker too.
  it("wakes an idle worker for a job of another queue that it has recovered", function()
    local tasks = [[
      function tasks.held_until_open(ctx)
        note("starts", ctx.attempt)
        if not exists("open") then ctx:sleep("1h") end
      end]]
    local project = new_project("queues: {other: {}}", tasks)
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
