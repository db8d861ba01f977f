-- on_failure jobs. Usually a worker sends one along with the ack of the failure, and it is inserted at once. In two
-- cases the script needs a process's help, and stores the job as pending:
--
--   * The script has failed the job itself, and only a process knows the policy that says which job to create.
--   * On Cluster, the new job belongs to another shard.
--
-- A pending job is assigned to the process that caused the failure, because other processes may have other policies. A
-- worker process takes it over only if that process has gone silent.
local continuations = require("redis.continuations")
local counters = require("redis.counters")
local keys = require("redis.keys")
local shard = require("redis.shard")
local times = require("redis.times")

---@class redis.FailureJob
---@field queue string
---@field put string A packed redis.Entry.

---Stored. It has either the record of the failed job, or the fields of a redis.FailureJob.
---@alias redis.PendingFailureJob { failed: redis.Record?, queue: string?, put: string? }

local failure_jobs = {}

local ABANDONED_AFTER = "0000000020000000000"
local MAX_LISTED = 200

local caller = shard.header.process
local callers_key = keys.FAILURE_JOBS .. caller

---@param pending redis.PendingFailureJob
function failure_jobs.add_pending(pending)
  local process = continuations.current.owner
  shard.save(keys.FAILURE_JOBS .. process, ("%d"):format(counters.next_serial()), pending)
  shard.call("SADD", keys.FAILURE_JOB_OWNERS, process)
end

---@param job redis.FailureJob
function failure_jobs.enqueue(job)
  if shard.header.queue and shard.header.queue ~= job.queue then
    failure_jobs.add_pending({ queue = job.queue, put = job.put })
  else
    require("redis.insert").job(cmsgpack.unpack(job.put), nil)
  end
end

---Gives the caller the pending jobs of one silent process, unless it has some of its own.
function failure_jobs.adopt_abandoned()
  local long_ago = tonumber(times.in_milliseconds(times.before(times.now, ABANDONED_AFTER)))
  for _, process in ipairs(shard.call("SMEMBERS", keys.FAILURE_JOB_OWNERS)) do
    local key = keys.FAILURE_JOBS .. process
    if tonumber(shard.call("ZSCORE", keys.LAST_SEEN, process) or 0) < long_ago and not shard.exists(callers_key) then
      shard.call("SREM", keys.FAILURE_JOB_OWNERS, process)
      if shard.exists(key) then
        shard.call("RENAME", key, shard.prefix .. callers_key)
        shard.call("SADD", keys.FAILURE_JOB_OWNERS, caller)
      end
    end
  end
end

---The operation "list_failure_jobs".
---@return table
---@return string[] listed Some of the caller's pending jobs, each as its field and then its packed value.
function failure_jobs.list()
  local listed = {}
  for _, field in ipairs(shard.call("HRANDFIELD", callers_key, MAX_LISTED)) do
    if #listed == 0 or not shard.is_over_budget() then
      listed[#listed + 1] = field
      listed[#listed + 1] = shard.call("HGET", callers_key, field)
    end
  end
  return {}, listed
end

---The operation "complete_failure_jobs". It deletes pending jobs, and enqueues the job that the caller has built for
---each, if any. One that another process has taken over meanwhile is ignored, so that no job is created twice.
---@param completions { key: string, failure_job: redis.FailureJob? }[]
---@return table
function failure_jobs.complete(completions)
  for _, completion in ipairs(completions) do
    if shard.call("HDEL", callers_key, completion.key) == 1 and completion.failure_job then
      failure_jobs.enqueue(completion.failure_job)
    end
  end
  if not shard.exists(callers_key) then
    shard.call("SREM", keys.FAILURE_JOB_OWNERS, caller)
  end
  return {}
end

---The operation "receive_failure_job", for a job that is pending in another shard. It may be sent more than once.
---@param entry redis.Entry
---@return table
function failure_jobs.receive(entry)
  local id = entry.body:sub(1, require("redis.jobs").ID_SIZE)
  if shard.call("HEXISTS", keys.IDS, id) == 0 then
    require("redis.insert").job(entry, nil)
  end
  return {}
end

return failure_jobs
