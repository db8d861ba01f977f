-- The records of idempotency keys, as store/store.h describes them.
--
--   idempotency         id -> record
--   idempotency_checks  those ids, by the millisecond at which to see whether they can go
local bonds = require("redis.dependencies")
local server = require("redis.shard")
local times = require("redis.times")

---@class redis.KeyRecord
---@field job string The id of the job that answered it.
---@field digest integer? Nothing if it is there only for the keys that have joined its job.
---@field remember string
---@field held_until string

local idempotency = {}

local MOST_AT_ONCE = 100
-- Past its own time, a record counts because of its job, which may stay for long.
local CHECK_AGAIN_AFTER = "0000003600000000000"

---@param record redis.KeyRecord?
---@return boolean
local function is_held(record)
  return record ~= nil and record.held_until > times.now
end

---@param record redis.KeyRecord
---@return boolean
local function still_counts(record)
  return is_held(record)
    or server.call("HEXISTS", "ids", record.job) == 1
    or is_held(server.load("idempotency", record.job))
end

---@param id string
---@return redis.KeyRecord? record If the key is remembered.
function idempotency.find(id)
  local record = server.load("idempotency", id)
  return record and record.digest and still_counts(record) and record or nil
end

---@param id string
---@param time string
local function check_at(id, time)
  server.call("ZADD", "idempotency_checks", times.in_milliseconds(time), id)
end

---For a put whose key is not remembered. Only the end of a job with a bond is noted.
---@param id string
---@param put redis.Put
---@param job_id string Its own, or that of the job that it has joined, which has a bond for its unique key.
---@param place string? Of its own job.
function idempotency.record(id, put, job_id, place)
  local held_until = times.after(times.now, put.remember)
  local record = { job = job_id, digest = put.digest, remember = put.remember, held_until = held_until }
  server.save("idempotency", id, record)
  check_at(id, held_until)
  if place then
    bonds.ensure(place)
    return
  end
  local joined = server.load("idempotency", job_id) or { job = job_id, remember = times.ZERO, held_until = times.ZERO }
  joined.remember = times.later(joined.remember, put.remember)
  server.save("idempotency", job_id, joined)
  check_at(job_id, held_until)
end

---@param id string A job's.
function idempotency.note_end(id)
  local record = server.load("idempotency", id)
  if record then
    record.held_until = times.after(times.now, record.remember)
    server.save("idempotency", id, record)
  end
end

---@return boolean has_more
function idempotency.trim()
  local now = "(" .. times.in_milliseconds(times.now)
  local ids = server.call("ZRANGEBYSCORE", "idempotency_checks", "-inf", now, "LIMIT", 0, MOST_AT_ONCE)
  for _, id in ipairs(ids) do
    local record = server.load("idempotency", id)
    if record and still_counts(record) then
      check_at(id, is_held(record) and record.held_until or times.after(times.now, CHECK_AGAIN_AFTER))
    else
      server.call("HDEL", "idempotency", id)
      server.call("ZREM", "idempotency_checks", id)
    end
  end
  return #ids == MOST_AT_ONCE
end

return idempotency
