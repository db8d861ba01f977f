-- time_task.lua plain|worker SCRIPT TASK runs the task once, and prints its seconds of processor time and its result.
-- The time is the whole process's, so a worker's includes that of moonq's other threads.
local place, script, name = arg[1], arg[2], arg[3]

---@return fun(): any run
local function prepare_worker()
  local runtime = assert(require("moonq").open({ workers = 1, scripts = { script } }))
  return function()
    local job = assert(assert(runtime:submit(name)):wait())
    assert(job.state == "done", job.error and job.error.message)
    return job.result
  end
end

local run = place == "worker" and prepare_worker() or dofile(script)[name]
local started_at = os.clock()
local result = run()
print(os.clock() - started_at, ("%.17g"):format(result))
