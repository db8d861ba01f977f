-- Sends the outcome of a job to its watchers: the processes that have a future for it.
local continuations = require("redis.continuations")
local counters = require("redis.counters")
local events = require("redis.events")
local jobs = require("redis.jobs")
local keys = require("redis.keys")
local shard = require("redis.shard")

local watchers = {}

local caller = shard.header.process
-- The ids of all processes have the same length.
local ONE_PROCESS = ("."):rep(#caller)

---@param place string
---@param process string
function watchers.add(place, process)
  local joined = shard.call("HGET", keys.WATCHERS, place) or ""
  if not joined:find(process, 1, true) then
    shard.call("HSET", keys.WATCHERS, place, joined .. process)
  end
end

---Sends the event to every watcher but the process that has ended the job, and forgets them.
---@param place string
---@param event string
local function send_to_others(place, event)
  local joined = shard.call("HGET", keys.WATCHERS, place)
  if not joined then
    return
  end
  for process in joined:gmatch(ONE_PROCESS) do
    if process ~= continuations.current.owner then
      events.send(process, event)
    end
  end
  shard.call("HDEL", keys.WATCHERS, place)
end

---For a job that the script has ended. The process whose operation caused that is told too, watcher or not.
---@param place string
---@return redis.Record
function watchers.announce(place)
  local record = jobs.read_record(place)
  local event = cmsgpack.pack({ ended = record })
  events.send(continuations.current.owner, event)
  send_to_others(place, event)
  return record
end

---For a job that a worker has acknowledged, whose own process knows the outcome already.
---@param place string
function watchers.send_outcome(place)
  send_to_others(place, cmsgpack.pack({ ended = jobs.read_record(place) }))
end

---Like watchers.send_outcome, but it reads no job that only the caller watches.
---@param places string[]
function watchers.send_outcomes(places)
  local only_callers = {}
  for index, joined in ipairs(shard.get_fields(keys.WATCHERS, places)) do
    if joined == caller then
      only_callers[#only_callers + 1] = places[index]
    elseif joined then
      watchers.send_outcome(places[index])
    end
  end
  shard.call_variadic("HDEL", keys.WATCHERS, only_callers)
end

---@param id string
---@return redis.Record|boolean answer The job's record if it has ended, and otherwise whether it exists.
local function rewatch_one(id)
  local job = jobs.find(id)
  if not job then
    return require("redis.unique").find_finished_owner(id) or false
  elseif counters.FINAL[job.state] then
    return jobs.read_record(job.place)
  end
  watchers.add(job.place, caller)
  return true
end

---The operation "rewatch", for a caller whose futures the shard may have forgotten, as in a failover.
---@param ids string[]
---@return table
---@return (redis.Record|boolean)[] answers For as many of the ids as the budget allows, and at least one.
function watchers.rewatch(ids)
  local answers = {}
  repeat
    answers[#answers + 1] = rewatch_one(ids[#answers + 1])
  until #answers == #ids or shard.is_over_budget()
  return {}, answers
end

return watchers
