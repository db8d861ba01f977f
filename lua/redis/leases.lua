-- Which process has claimed which job, and until when. A claimed job is either prefetched or running, and the process
-- is its lease owner. One lease covers all the claims of a process, so renewing it takes two commands.
--
-- Whatever takes a job away from a process must also call processes.demand_resync. Then a process that needs no resync
-- has exactly the claims that it thinks it has, and its acks need no checking.
local continuations = require("redis.continuations")
local counters = require("redis.counters")
local keys = require("redis.keys")
local shard = require("redis.shard")
local times = require("redis.times")

local leases = {
  ---The result of a running job's operation if the caller no longer has the claim. Stored.
  CLAIM_LOST = { is_spent = true },
}

local caller = shard.header.process

---@param place string
---@return string|false process False if the job is not claimed.
function leases.owner_of(place)
  return shard.call("HGET", keys.RUNNING, place) or shard.call("HGET", keys.PREFETCHED, place)
end

---@param place string
---@return boolean
function leases.is_owned_by_caller(place)
  return leases.owner_of(place) == caller
end

---A job may not enqueue children once it has been cancelled, or its process has lost it.
---@param place string
---@return boolean
function leases.may_enqueue_children(place)
  return leases.owner_of(place) == continuations.current.owner and shard.call("SISMEMBER", keys.CANCELLING, place) == 0
end

---@param place string
---@return string counted_as "running" or counters.PREFETCHED.
---@return boolean was_cancelled
function leases.remove_claim(place)
  shard.call("HDEL", keys.PREFETCHED, place)
  local counted_as = shard.call("HDEL", keys.RUNNING, place) == 1 and "running" or counters.PREFETCHED
  return counted_as, shard.call("SREM", keys.CANCELLING, place) == 1
end

---@param process string One that has no claims left.
function leases.delete(process)
  shard.call("HDEL", keys.LEASED_JOBS, process)
  shard.call("ZREM", keys.LEASES, process)
end

---@param places string Of all the caller's claims, joined.
---@param duration string
function leases.renew(places, duration)
  if places == "" then
    leases.delete(caller)
  else
    shard.write("HSET", keys.LEASED_JOBS, caller, places)
    shard.call("ZADD", keys.LEASES, times.in_milliseconds(times.after(times.mono, duration)), caller)
  end
end

---@return string? process One whose lease has expired, and never the caller.
function leases.find_expired()
  local before_now = "(" .. times.in_milliseconds(times.mono)
  local first_two = shard.call("ZRANGEBYSCORE", keys.LEASES, "-inf", before_now, "LIMIT", 0, 2)
  return first_two[first_two[1] == caller and 2 or 1]
end

---@return string? time When the first lease of another process expires.
function leases.next_expiry()
  local first_two = shard.call("ZRANGE", keys.LEASES, 0, 1, "WITHSCORES")
  local score = first_two[first_two[1] == caller and 4 or 2]
  return score and ("%013d000000"):format(score + 1)
end

return leases
