-- time_stops.lua TASK COUNT stops a task of stopped_tasks.lua that many times. It prints milliseconds from the end of
-- the grace: the median and the 99th percentile until the task's code has ended, and both until the host has the
-- job's outcome. If the worker gets stuck, all four are infinite.
local ffi = require("ffi")
local figures = require("bench.figures")
local moonq = require("moonq")
local seconds_now = require("bench.seconds_now")

-- The grace begins when the watchdog notices the timeout, so only without one is its end known exactly.
local TIMEOUT, GRACE = 0.004, tonumber(os.getenv("GRACE")) or 0

local name, count = arg[1], assert(tonumber(arg[2]))
local runtime = assert(moonq.open({
  workers = 1,
  scripts = { "bench/stopped_tasks.lua" },
  limits = { stop_grace = GRACE },
  log = { level = "error" },
}))
---@type { due_at: number, ended_at: number }
local times = ffi.new("struct { double due_at, ended_at; }") --[[@as any]]
local address = tonumber(ffi.cast("uintptr_t", ffi.cast("void *", times)))

local until_ended, until_outcome = {}, {}
while #until_ended < count do
  times.due_at, times.ended_at = 0, 0
  local job = assert(assert(runtime:submit(name, address, { timeout = TIMEOUT })):wait())
  local outcome_at = seconds_now()
  assert(job.error.kind == "timeout", job.error.message)
  if runtime:stats().stuck > 0 then
    print(math.huge, math.huge, math.huge, math.huge)
    os.exit(0)
  end
  -- On a busy machine the timeout can come before the task has begun.
  if times.due_at > 0 then
    assert(times.ended_at > 0, "on_stop did not run")
    table.insert(until_ended, (times.ended_at - times.due_at - GRACE) * 1e3)
    table.insert(until_outcome, (outcome_at - times.due_at - GRACE) * 1e3)
  end
end
assert(runtime:close())
for _, milliseconds in ipairs({ until_ended, until_outcome }) do
  print(figures.median(milliseconds), figures.percentile(milliseconds, 0.99))
end
