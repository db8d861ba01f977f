-- Waking processes. Each that has workers or futures subscribes to a channel of its own, which also shows that it
-- lives. A process with an idle worker is listed as hungry in its queues, so that a new job wakes a few and not all.
local server = require("redis.shard")
local times = require("redis.times")

local bells = {}

-- Those pass it on if they leave work behind.
local MOST_WOKEN = 4

local is_cluster = server.header.queue ~= nil
local rung = {}

---@param process string
---@return string
local function channel_of(process)
  return server.prefix .. "bell:" .. process
end

---@param process string
---@param reason "work"|"news"
---@return boolean was_heard
function bells.ring(process, reason)
  local once = process .. reason
  if rung[once] == nil then
    -- A refusal must not end the call, which has written by now.
    rung[once] = (tonumber(redis.pcall(is_cluster and "SPUBLISH" or "PUBLISH", channel_of(process), reason)) or 0) > 0
  end
  return rung[once]
end

---@param process string
---@return boolean
function bells.is_listening(process)
  return redis.call("PUBSUB", is_cluster and "SHARDNUMSUB" or "NUMSUB", channel_of(process))[2] > 0
end

---@param queue string
---@param is_hungry boolean
---@return boolean was_hungry Only if it is no longer.
function bells.set_hungry(queue, is_hungry)
  if is_hungry then
    server.call("ZADD", "hungry:" .. queue, times.in_milliseconds(times.now), server.header.process)
    return false
  end
  return server.call("ZREM", "hungry:" .. queue, server.header.process) == 1
end

---@param wanted table<string, integer> How many to wake for each queue.
function bells.ring_for_work(wanted)
  for queue, count in pairs(wanted) do
    local left = math.min(count, MOST_WOKEN)
    while left > 0 do
      local process = server.call("ZPOPMAX", "hungry:" .. queue)[1]
      if not process then
        break
      end
      -- The caller learns of it from the reply.
      left = (process == server.header.process or bells.ring(process, "work")) and left - 1 or left
    end
  end
end

return bells
