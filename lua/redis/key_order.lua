-- Jobs with the same `key` run one at a time, in order. A sorted set holds the unfinished jobs of each key, and all but
-- the first are blocked.
local counters = require("redis.counters")
local keys = require("redis.keys")
local shard = require("redis.shard")

local key_order = {}

---@param job redis.Job
---@param key string
---@return string
local function queue_of(job, key)
  return keys.KEY_QUEUE .. shard.scoped_name(job.queue, key)
end

---The score is a serial and not the job's place, so that a retried job goes to the back.
---@param job redis.Job
---@param key string
function key_order.add(job, key)
  shard.call("ZADD", queue_of(job, key), "NX", counters.next_serial(), job.place)
end

---@param job redis.Job
---@param key string
---@return boolean
function key_order.is_first(job, key)
  return shard.call("ZRANGE", queue_of(job, key), 0, 0)[1] == job.place
end

---@param job redis.Job
---@param key string
---@return string? next The place of the job that has thereby become first.
function key_order.remove(job, key)
  local key_queue = queue_of(job, key)
  local first_two = shard.call("ZRANGE", key_queue, 0, 1)
  shard.call("ZREM", key_queue, job.place)
  return first_two[1] == job.place and first_two[2] or nil
end

return key_order
