-- Which job holds each unique key. One that goes on holding it after its end is remembered, whatever `keep` says.
local jobs = require("redis.jobs")
local server = require("redis.shard")
local times = require("redis.times")

---@class redis.Holder
---@field place string
---@field id string
---@field held_until string? Nothing while it is unfinished.

local holders = {}

local MOST_AT_ONCE = 100

---@param scope string
---@return redis.Holder?
function holders.find(scope)
  local holder = server.load("holders", scope)
  return holder and (not holder.held_until or holder.held_until > times.now) and holder or nil
end

---@param scope string
---@param place string? Only if that job holds it.
function holders.free(scope, place)
  local holder = server.load("holders", scope)
  if not holder or place and holder.place ~= place then
    return
  end
  server.call("HDEL", "holders", scope)
  if holder.held_until then
    server.call("ZREM", "lingering", holder.held_until .. scope)
    server.call("HDEL", "remembered", holder.id)
  end
end

---@param scope string
---@param job redis.Job
function holders.enter(scope, job)
  holders.free(scope)
  server.save("holders", scope, { place = job.place, id = job.id })
end

---@param job redis.Job
---@param bond redis.Bond
function holders.note_end(job, bond)
  local scope = server.scope(job.queue, bond.unique)
  local holder = server.load("holders", scope)
  if not holder or holder.place ~= job.place then
    return
  elseif bond.unique_for == times.ZERO then
    server.call("HDEL", "holders", scope)
    return
  end
  holder.held_until = times.after(times.now, bond.unique_for)
  server.save("holders", scope, holder)
  server.call("ZADD", "lingering", "0", holder.held_until .. scope)
  server.save("remembered", job.id, { held_until = holder.held_until, record = jobs.read_record(job.place) })
end

---@param id string
---@return redis.Record?
function holders.recall(id)
  local memory = server.load("remembered", id)
  return memory and memory.held_until > times.now and memory.record or nil
end

---@return boolean has_more
function holders.expire()
  local members = server.call("ZRANGEBYLEX", "lingering", "-", "(" .. times.now, "LIMIT", 0, MOST_AT_ONCE)
  for _, member in ipairs(members) do
    holders.free(member:sub(#times.now + 1))
  end
  server.call_on_all("ZREM", "lingering", members)
  return #members == MOST_AT_ONCE
end

return holders
