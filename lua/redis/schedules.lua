-- The last tick of each recurring schedule. Every process may enqueue a job for a tick, and only the first one counts.
local counters = require("redis.counters")
local jobs = require("redis.jobs")
local keys = require("redis.keys")
local shard = require("redis.shard")
local times = require("redis.times")

---Stored.
---@class redis.ScheduleState
---@field last_tick string
---@field last_job string? The id of the last job that a tick has created.
---@field fingerprint string? Of the schedule's definition.
---@field since string? When that definition was first registered.

---Stored, as part of a redis.Entry.
---@class redis.Tick
---@field schedule string
---@field time string
---@field overlaps boolean? Whether it creates a job even while the last one is unfinished.

local schedules = {}

---Even a registered schedule may have no state, if the server has lost its data.
---@param name string
---@return redis.ScheduleState
local function load_state(name)
  return shard.load(keys.SCHEDULES, name) or { last_tick = times.ZERO }
end

---The operation "register_schedule".
---@param request { name: string, fingerprint: string }
---@return { since: string, last_tick: string }
function schedules.register(request)
  local state = load_state(request.name)
  if state.fingerprint ~= request.fingerprint or state.since > times.now then
    state.fingerprint, state.since = request.fingerprint, times.now
    shard.save(keys.SCHEDULES, request.name, state)
  end
  return { since = state.since, last_tick = state.last_tick }
end

---@param tick redis.Tick
---@return boolean
function schedules.creates_job(tick)
  local state = load_state(tick.schedule)
  if state.last_tick >= tick.time then
    return false
  end
  local last_job = not tick.overlaps and state.last_job and jobs.find(state.last_job)
  return not last_job or counters.FINAL[last_job.state] == true
end

---@param tick redis.Tick
---@param id string? Of the job that it has created, if any.
function schedules.record_tick(tick, id)
  local state = load_state(tick.schedule)
  if state.last_tick < tick.time then
    state.last_tick, state.last_job = tick.time, id or state.last_job
    shard.save(keys.SCHEDULES, tick.schedule, state)
  end
end

return schedules
