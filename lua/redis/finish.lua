-- Ending a job that no worker runs: by a cancel, or because of a dependency.
local bonds = require("redis.dependencies")
local books = require("redis.counters")
local debts = require("redis.failure_jobs")
local finished = require("redis.retention")
local jobs = require("redis.jobs")
local outcomes = require("redis.watchers")
local ready = require("redis.ready")
local scheduled = require("redis.scheduled")
local server = require("redis.shard")
local times = require("redis.times")

local endings = {}

---@param job redis.Job
---@param from string
---@param state string
---@return redis.Record
local function conclude(job, from, state)
  if from == "blocked" then
    jobs.unblock(job)
  end
  job.state = state
  job.time = times.later(times.now, times.later(job.started, job.enqueued))
  jobs.save(job)
  finished.enter(job)
  books.move(job.queue, from, state, 1)
  local bond = bonds.load(job.place)
  if bond then
    require("redis.unblock").release(job, bond)
  end
  return outcomes.announce(job.place)
end

---@param job redis.Job
---@param held_as "reserved"|"running"|nil If it has just been taken from a process.
function endings.cancel(job, held_as)
  if not held_as and job.state == "ready" then
    ready.withdraw(job)
  elseif job.state == "scheduled" then
    scheduled.withdraw(job)
  end
  conclude(job, held_as or job.state, "cancelled")
  ready.sweep_if_idle(books.read(job.queue))
end

---@param job redis.Job One that is blocked.
---@param id string Its dependency's.
---@param state string? That one's, unless it is gone.
function endings.fail_for_dependency(job, id, state)
  local message = "a job that this one was to follow is gone"
  if state then
    message = ("job %s, which this one was to follow, %s"):format(id, state == "failed" and state or "was cancelled")
  end
  server.save("reports", job.place, { "dependency", message })
  debts.incur({ failed = conclude(job, "blocked", "failed") })
end

return endings
