-- Idempotency keys. The caller derives a job's id from its key, and the shard keeps a record under that id. The record
-- lasts for as long as the job is stored, and for at least `remember` after the job's end.
--
-- A request may be answered by another job, which owns its unique key. That job then gets a record too, without a
-- digest, which tells how long to remember the requests that it has answered.
local jobs = require("redis.jobs")
local keys = require("redis.keys")
local shard = require("redis.shard")
local times = require("redis.times")

---Stored.
---@class redis.IdempotencyRecord
---@field job string The id of the job that answered the request.
---@field digest integer? Of the request's task and payload.
---@field remember string
---@field held_until string The record lasts at least until then.

local idempotency = {}

local MAX_CHECKED = 100
-- For a record that is past its own time and lasts only because of its job, which may be stored for long.
local CHECK_AGAIN_AFTER = "0000003600000000000"

---@param record redis.IdempotencyRecord?
---@return boolean
local function is_within_its_time(record)
  return record ~= nil and record.held_until > times.now
end

---@param record redis.IdempotencyRecord
---@return boolean
local function is_live(record)
  return is_within_its_time(record)
    or shard.call("HEXISTS", keys.IDS, record.job) == 1
    or is_within_its_time(shard.load(keys.IDEMPOTENCY, record.job))
end

---@param id string
---@return redis.IdempotencyRecord? record If the key has been used and has not expired.
function idempotency.find(id)
  local record = shard.load(keys.IDEMPOTENCY, id)
  return record and record.digest and is_live(record) and record or nil
end

---@param id string
---@param time string
local function check_at(id, time)
  shard.call("ZADD", keys.IDEMPOTENCY_CHECKS, times.in_milliseconds(time), id)
end

---Records the first use of a key.
---@param id string The entry's.
---@param entry redis.Entry
---@param job_id string Of the job that answers it: its own, or the owner of its unique key.
---@param place string? Of its own job, if it has created one.
function idempotency.record(id, entry, job_id, place)
  local held_until = times.after(times.now, entry.remember)
  local record = { job = job_id, digest = entry.digest, remember = entry.remember, held_until = held_until }
  shard.save(keys.IDEMPOTENCY, id, record)
  check_at(id, held_until)
  if place then
    -- So that idempotency.release is called. The owner of a unique key has constraints already.
    jobs.ensure_constraints(place)
    return
  end
  local shared = shard.load(keys.IDEMPOTENCY, job_id)
    or { job = job_id, remember = times.ZERO, held_until = times.ZERO }
  shared.remember = times.later(shared.remember, entry.remember)
  shard.save(keys.IDEMPOTENCY, job_id, shared)
  check_at(job_id, held_until)
end

---Counts `remember` from now, for a job that has just ended.
---@param id string
function idempotency.release(id)
  local record = shard.load(keys.IDEMPOTENCY, id)
  if record then
    record.held_until = times.after(times.now, record.remember)
    shard.save(keys.IDEMPOTENCY, id, record)
  end
end

---Deletes some of the records that have expired.
---@return boolean has_more
function idempotency.expire()
  local before_now = "(" .. times.in_milliseconds(times.now)
  local ids = shard.call("ZRANGEBYSCORE", keys.IDEMPOTENCY_CHECKS, "-inf", before_now, "LIMIT", 0, MAX_CHECKED)
  for _, id in ipairs(ids) do
    local record = shard.load(keys.IDEMPOTENCY, id)
    if record and is_live(record) then
      check_at(id, is_within_its_time(record) and record.held_until or times.after(times.now, CHECK_AGAIN_AFTER))
    else
      shard.call("HDEL", keys.IDEMPOTENCY, id)
      shard.call("ZREM", keys.IDEMPOTENCY_CHECKS, id)
    end
  end
  return #ids == MAX_CHECKED
end

return idempotency
