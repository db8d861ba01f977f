-- A sliding window for each queue with a rate limit. Every claim that starts jobs appends "TIME+COUNT" to the queue's
-- list of recent starts. COUNT is the queue's running total before that claim, so the number of starts in the window is
-- the current total minus the oldest entry's.
local counters = require("redis.counters")
local keys = require("redis.keys")
local shard = require("redis.shard")
local times = require("redis.times")

local rate_limits = {}

local TIME_SIZE = #times.NEVER

---Deletes the entries up to and including the cutoff, of which there must be at least one. It is a binary search.
---@param list string
---@param cutoff string
local function delete_through(list, cutoff)
  local low, high = 1, shard.call("LLEN", list)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if shard.call("LINDEX", list, middle):sub(1, TIME_SIZE) <= cutoff then
      low = middle + 1
    else
      high = middle
    end
  end
  shard.call("LTRIM", list, low, -1)
end

---@param queue string
---@param rate integer
---@param period string
---@return integer quota How many more jobs may start now.
---@return string? next_start When one may, if none may now.
function rate_limits.quota(queue, rate, period)
  local list, cutoff = keys.RECENT_STARTS .. queue, times.before(times.mono, period)
  local oldest = shard.call("LINDEX", list, 0)
  if oldest and oldest:sub(1, TIME_SIZE) <= cutoff then
    delete_through(list, cutoff)
    oldest = shard.call("LINDEX", list, 0)
  end
  local quota = rate - (oldest and counters.read(queue).started - oldest:sub(TIME_SIZE + 1) or 0)
  return quota, quota <= 0 and times.after(oldest:sub(1, TIME_SIZE), period) or nil
end

---@param queue string
---@param count integer
function rate_limits.record_starts(queue, count)
  local queue_state = counters.change(queue)
  shard.call("RPUSH", keys.RECENT_STARTS .. queue, ("%s%d"):format(times.mono, queue_state.started))
  queue_state.started = queue_state.started + count
end

return rate_limits
