-- Usage: host.lua URL
-- The process that lives through a whole soak, on every store. It produces all the numbered jobs, works on them, and
-- reloads. Each line of standard input is one of its commands, and the end of the input closes it.
local ffi = require("ffi")
local journal = require("spec.soak.journal")
local moonq = require("moonq")
local poll = require("posix.poll")

ffi.cdef([[
  struct mallinfo2 { size_t unused[4], mapped, more_unused[2], allocated, rest[2]; };
  struct mallinfo2 mallinfo2(void);
]])

local DRAIN_TIMEOUT, TICK_MILLISECONDS = "60s", 50

local url = arg[1]
local configuration = require("spec.soak.configuration")(url)
configuration.http = { listen = 0 }
local runtime = assert(moonq.open(configuration))
local producer = require("spec.soak.producer")(runtime)

-- Every fourth has a script that cannot be loaded, and the one after that adds a worker until the next.
local function reload(count)
  local is_broken = count % 4 == 0
  configuration.scripts[2] = { name = "reloaded.lua", source = is_broken and "return {" or "return {} -- " .. count }
  configuration.workers = count % 4 == 1 and 3 or 2
  assert(runtime:reload(configuration, function(has_reloaded, message, code)
    assert(code == "closed" or not has_reloaded == is_broken, message or "a broken script was taken")
    journal.note("reloaded", has_reloaded and "taken" or "refused")
  end))
end

local function toggle_pause(count)
  if runtime:supports("pause") then
    assert(runtime[count % 2 == 1 and "pause" or "resume"](runtime, "limited"))
  end
end

local function count_kept(stats)
  local count = 0
  for _, queue in pairs(stats.queues) do
    count = count + queue.done + queue.failed + queue.cancelled
  end
  return count
end

local function note_gauges()
  if runtime:supports("inspect") then
    assert(runtime:jobs({ state = "failed", limit = 5 }))
    journal.note("gauge", "kept_jobs", count_kept(assert(runtime:stats())))
  end
  collectgarbage()
  -- Far finer than resident memory, but only glibc tells it.
  local is_known, heap = pcall(function()
    return ffi.C.mallinfo2()
  end)
  if is_known then
    journal.note("gauge", "host_heap_KiB", math.floor(tonumber(heap.allocated + heap.mapped) / 1024))
  end
end

local timers = {
  { period = 1, count = 0, run = note_gauges },
  { period = 3, count = 0, run = toggle_pause },
  { period = 5, count = 0, run = reload },
}

local function run_due_timers()
  for _, timer in ipairs(timers) do
    if os.time() >= (timer.due or 0) then
      timer.count, timer.due = timer.count + 1, os.time() + timer.period
      timer.run(timer.count)
    end
  end
end

local commands = {}

function commands.produce(last)
  while producer.count < tonumber(last) do
    producer:submit()
  end
  run_due_timers()
end

function commands.stop()
  toggle_pause(0)
  journal.note("produced", producer.count)
end

-- The totals stand still only once the schedule is gone.
function commands.total_and_purge()
  local is_reloaded
  configuration.schedules, configuration.scripts[2] = nil, nil
  assert(runtime:reload(configuration, function(...)
    is_reloaded = assert(...)
  end))
  while not is_reloaded do
    poll.rpoll(runtime:fd(), -1)
    assert(runtime:poll())
  end
  assert(runtime:drain(DRAIN_TIMEOUT))
  local stats = assert(runtime:stats())
  assert(runtime:purge({}))
  journal.note("totals", stats.submitted, stats.succeeded, stats.failed, stats.cancelled)
end

-- Unbuffered, so that what poll says of the descriptor holds for the stream.
io.stdin:setvbuf("no")
while true do
  assert(runtime:poll())
  producer:cancel_running()
  if poll.poll({ [0] = { events = { IN = true } } }, TICK_MILLISECONDS) == 1 then
    local command, argument = (io.read() or ""):match("(%S+) ?(.*)")
    if not command then
      break
    end
    commands[command](argument)
  end
end
assert(runtime:close())
