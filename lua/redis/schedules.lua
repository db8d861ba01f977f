-- How far each schedule has got. Every process may offer a tick, and the first to do so has it.
local books = require("redis.counters")
local jobs = require("redis.jobs")
local server = require("redis.shard")
local times = require("redis.times")

---@class redis.Tick
---@field schedule string
---@field time string
---@field overlaps boolean?

local timetable = {}

---An operation.
---@param request { name: string, fingerprint: string }
---@return table
function timetable.enrol(request)
  local entry = server.load("schedules", request.name) or { last_tick = times.ZERO }
  if entry.fingerprint ~= request.fingerprint or entry.since > times.now then
    entry.fingerprint, entry.since = request.fingerprint, times.now
    server.save("schedules", request.name, entry)
  end
  return { since = entry.since, last_tick = entry.last_tick }
end

---A schedule that was enrolled has no entry if the server has lost its data since.
---@param tick redis.Tick
---@return table
local function entry_of(tick)
  return server.load("schedules", tick.schedule) or { last_tick = times.ZERO }
end

---@param tick redis.Tick
---@return boolean
function timetable.is_due(tick)
  local entry = entry_of(tick)
  if entry.last_tick >= tick.time then
    return false
  end
  local last = not tick.overlaps and entry.last_job and jobs.find(entry.last_job)
  return not last or books.FINAL[last.state] == true
end

---@param tick redis.Tick
---@param id string? Its job's, if it has made one.
function timetable.record(tick, id)
  local entry = entry_of(tick)
  if entry.last_tick < tick.time then
    entry.last_tick, entry.last_job = tick.time, id or entry.last_job
    server.save("schedules", tick.schedule, entry)
  end
end

return timetable
