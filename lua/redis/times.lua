-- The call's clocks, and arithmetic on times. Times and durations are in nanoseconds, which a Lua number cannot hold,
-- so they are strings of 19 digits, which compare in the right order.
local shard = require("redis.shard")

local times = { ZERO = "0000000000000000000", NEVER = "9223372036854775807" }

local LAST_SECOND = 9223372035

---@param seconds number
---@param nanoseconds number
---@return string
local function compose(seconds, nanoseconds)
  seconds = seconds + math.floor(nanoseconds / 1e9)
  if seconds < 0 or seconds > LAST_SECOND then
    return seconds < 0 and times.ZERO or times.NEVER
  end
  return ("%010d%09d"):format(seconds, nanoseconds % 1e9)
end

---@param time string
---@param duration string
---@param sign 1|-1
---@return string
local function shift(time, duration, sign)
  return compose(time:sub(1, 10) + sign * duration:sub(1, 10), time:sub(11) + sign * duration:sub(11))
end

---@param time string
---@param duration string
---@return string
function times.after(time, duration)
  return shift(time, duration, 1)
end

---@param time string
---@param duration string
---@return string
function times.before(time, duration)
  return shift(time, duration, -1)
end

---@param one string
---@param other string
---@return string
function times.later(one, other)
  return one > other and one or other
end

---@param one string
---@param other string
---@return string
function times.earlier(one, other)
  return one < other and one or other
end

---For the score of a sorted set.
---@param time string
---@return string
function times.in_milliseconds(time)
  return time:sub(1, 13)
end

---The upper bound, for ZRANGEBYLEX, of the members that begin with this time or an earlier one.
---@param time string
---@return string
function times.through(time)
  return "[" .. time .. "~"
end

local clock = redis.call("TIME")
-- The server's own time, which a test's clock does not replace.
times.real = compose(clock[1], clock[2] * 1000)
-- For the times of jobs.
times.now = shard.header.now or times.real
-- For leases, rate limits and fences. It differs from `now` only under a test's clock.
times.mono = shard.header.mono or times.now

return times
