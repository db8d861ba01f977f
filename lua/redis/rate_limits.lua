-- The recent starts of each queue that has a rate: a list with a time, and the count of all starts before it, for each
-- call that has made some.
local books = require("redis.counters")
local server = require("redis.shard")
local times = require("redis.times")

local rates = {}

local TIME_SIZE = #times.NEVER

---@param name string
---@param cutoff string
local function forget_through(name, cutoff)
  local low, high = 1, server.call("LLEN", name)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if server.call("LINDEX", name, middle):sub(1, TIME_SIZE) <= cutoff then
      low = middle + 1
    else
      high = middle
    end
  end
  server.call("LTRIM", name, low, -1)
end

---@param queue string
---@param rate integer
---@param period string
---@return integer allowance How many more may start now.
---@return string? next_start If none may.
function rates.allowance(queue, rate, period)
  local name, cutoff = "starts:" .. queue, times.before(times.steady, period)
  local oldest = server.call("LINDEX", name, 0)
  if oldest and oldest:sub(1, TIME_SIZE) <= cutoff then
    forget_through(name, cutoff)
    oldest = server.call("LINDEX", name, 0)
  end
  local allowance = rate - (oldest and books.read(queue).started - oldest:sub(TIME_SIZE + 1) or 0)
  return allowance, allowance <= 0 and times.after(oldest:sub(1, TIME_SIZE), period) or nil
end

---@param queue string
---@param count integer
function rates.count_starts(queue, count)
  local lane = books.change(queue)
  server.call("RPUSH", "starts:" .. queue, ("%s%d"):format(times.steady, lane.started))
  lane.started = lane.started + count
end

return rates
