-- Until when the jobs of a queue that have been claimed may still start. A pause or a cancel waits that long.
local books = require("redis.counters")
local times = require("redis.times")

local windows = {}

---@param queue string
---@return string duration
function windows.left(queue)
  local lane = books.read(queue)
  return lane.starts_until and times.earlier(times.before(lane.starts_until, times.steady), lane.window) or times.ZERO
end

---@param queue string
---@param duration string? From now.
function windows.open(queue, duration)
  if duration then
    local lane = books.change(queue)
    lane.window = times.later(duration, windows.left(queue))
    lane.starts_until = times.after(times.steady, lane.window)
  end
end

---For claims that came too late to start.
---@param queues string[]
---@param duration string?
---@return table<string, boolean> is_paused
function windows.confirm(queues, duration)
  local is_paused = {}
  for _, queue in ipairs(queues) do
    local lane = books.read(queue)
    is_paused[queue] = lane.is_paused or (lane.barred_until or times.ZERO) > times.steady
    if not is_paused[queue] then
      windows.open(queue, duration)
    end
  end
  return is_paused
end

return windows
