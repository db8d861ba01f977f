-- Taking back claims that will never be acknowledged: those whose lease has expired, and those whose reply was lost.
local counters = require("redis.counters")
local jobs = require("redis.jobs")
local keys = require("redis.keys")
local leases = require("redis.leases")
local notify = require("redis.notify")
local processes = require("redis.processes")
local ready = require("redis.ready")
local shard = require("redis.shard")

local recovery = {}

local ONE_PLACE = ("."):rep(jobs.PLACE_SIZE)
local RECOVERED_AT_ONCE = 500

local caller = shard.header.process

---The job goes to the front of its list, and gets its attempt back. One that was cancelled or replaced meanwhile ends.
---@param job redis.Job
---@param has_crashed boolean?
local function requeue(job, has_crashed)
  local counted_as, was_cancelled = leases.remove_claim(job.place)
  if was_cancelled or shard.call("HEXISTS", keys.SUCCESSORS, job.place) == 1 then
    require("redis.finish").cancel(job, counted_as)
    return
  end
  job.attempts = math.max(job.attempts - (counted_as == "running" and 1 or 0), 0)
  job.state, job.deaths = "ready", job.deaths + (has_crashed and 1 or 0)
  jobs.save_status(job)
  ready.push("LPUSH", job.queue, ready.bucket_of(job.priority, job.deaths), { job.place })
  counters.move(job.queue, counted_as, "ready", 1)
end

---Requeues those of the jobs that the process still owns. It begins with the last, which restores their order.
---@param process string
---@param places string Joined.
---@param has_crashed boolean Whether to raise the jobs' crash counts.
function recovery.requeue_all(process, places, has_crashed)
  for last = #places, 1, -jobs.PLACE_SIZE do
    local place = places:sub(last - jobs.PLACE_SIZE + 1, last)
    local job = leases.owner_of(place) == process and jobs.load(place)
    if job then
      requeue(job, has_crashed)
    end
  end
end

---@param process string One whose lease has expired.
local function recover_some(process)
  local places = shard.call("HGET", keys.LEASED_JOBS, process) or ""
  local left = math.max(#places - RECOVERED_AT_ONCE * jobs.PLACE_SIZE, 0)
  -- A process that is still subscribed has frozen and not crashed, so its jobs are not to blame.
  recovery.requeue_all(process, places:sub(left + 1), not notify.is_subscribed(process))
  if left > 0 then
    shard.write("HSET", keys.LEASED_JOBS, process, places:sub(1, left))
  else
    leases.delete(process)
  end
  if shard.call("HEXISTS", keys.PROCESSES, process) == 1 then
    processes.demand_resync(process)
  end
end

---@return boolean has_more
function recovery.recover_expired()
  local process = leases.find_expired()
  while process and not shard.is_over_budget() do
    recover_some(process)
    process = leases.find_expired()
  end
  return process ~= nil
end

---Requeues the jobs whose claims never reached the caller.
---@param is_known table<string, boolean> By place.
local function requeue_unknown(is_known)
  local unknown = {}
  for place in (shard.call("HGET", keys.LEASED_JOBS, caller) or ""):gmatch(ONE_PLACE) do
    if not is_known[place] then
      unknown[#unknown + 1] = place
    end
  end
  recovery.requeue_all(caller, table.concat(unknown), false)
end

---Compares the claims that the caller thinks it has with the shard's.
---@param known string The places of the caller's claims, joined.
---@return redis.SyncResult result With `lost`, `cancelled` and `superseded`.
function recovery.resync(known)
  local places, is_known, lost, cancelled, superseded = {}, {}, {}, {}, {}
  for place in known:gmatch(ONE_PLACE) do
    places[#places + 1], is_known[place] = place, true
  end
  local prefetched_by, run_by = shard.get_fields(keys.PREFETCHED, places), shard.get_fields(keys.RUNNING, places)
  local cancelling = #places > 0 and shard.call("SMISMEMBER", keys.CANCELLING, unpack(places)) or {}
  local successors = shard.get_fields(keys.SUCCESSORS, places)
  for index, place in ipairs(places) do
    if successors[index] then
      superseded[#superseded + 1] = place
    end
    if prefetched_by[index] ~= caller and run_by[index] ~= caller then
      lost[#lost + 1] = place
    elseif cancelling[index] == 1 then
      cancelled[#cancelled + 1] = place
    end
  end
  requeue_unknown(is_known)
  shard.call("SREM", keys.NEEDS_RESYNC, caller)
  return { lost = lost, cancelled = cancelled, superseded = superseded }
end

return recovery
