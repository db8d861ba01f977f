-- Usage: soak.lua STORE MINUTES RATE
-- Soaks one store, prints the report, and exits with 1 if anything is wrong.
local gauges = require("spec.soak.gauges")
local process = require("spec.support.process")
local signal = require("posix.signal")
local support = require("spec.support")
local time = require("posix.time")

local TICK_SECONDS, SAMPLE_SECONDS, INTERRUPT_SECONDS, RELOAD_SECONDS = 0.05, 2, 8, 7

-- On a machine that cannot keep up, the load is reduced, as a backlog would look like a leak. The limit begins
-- small, because a broker that has just started is slow.
local MOST_UNFINISHED = 100

-- Without jobs, a store has only its counters, and a few entries for its queues and processes.
local MOST_ENTRIES_WHEN_EMPTY = 30

-- Any other warning or error is a fault.
local EXPECTED_IN_LOG = {
  "attempt failed",
  "job failed",
  "a finalizer raised an error",
  "a finalizer did not end in time",
  "keep.failed has dropped",
  "the reload failed, and nothing has changed: reloaded.lua",
  "the child process was ended by signal 9",
  "on_stop has not finished: the child process was ended by signal 9",
}

local name, seconds, rate = arg[1], arg[2] * 60, tonumber(arg[3])
local store = require("spec.soak.stores")[name]
local folder = process.build .. "/soak/" .. name
local samples, faults = {}, {}

-- Faults with the same message are counted, and the first is shown.
local function report_fault(message, detail)
  if not faults[message] then
    faults[message] = { message = message, detail = detail, count = 0 }
    faults[#faults + 1] = faults[message]
  end
  faults[message].count = faults[message].count + 1
end

local function take_sample(processes, audit, measure_store)
  local sample = require("pl.tablex").copy(audit.gauges)
  for _, child in ipairs(processes.survivors) do
    gauges.measure_process(sample, child.name, child.id)
  end
  measure_store(sample)
  processes:scrape()
  samples[#samples + 1] = sample
  local file = assert(io.open(folder .. "/samples.jsonl", "a"))
  file:write(require("dkjson").encode(sample), "\n")
  file:close()
end

local function now()
  local clock = time.clock_gettime(time.CLOCK_MONOTONIC)
  return clock.tv_sec + clock.tv_nsec / 1e9
end

local function tick(processes, audit)
  time.nanosleep({ tv_sec = 0, tv_nsec = TICK_SECONDS * 1e9 })
  processes:check_survivors()
  audit:catch_up()
end

local function run_load(processes, audit, measure_store)
  local began = os.time()
  local requested, requested_at = 0, now()
  local sample_at, reload_at = began + SAMPLE_SECONDS, began + RELOAD_SECONDS
  local interrupt_at = began + INTERRUPT_SECONDS
  while os.time() < began + seconds do
    tick(processes, audit)
    local finished = audit.last_number - audit.unfinished
    local most = finished + math.min(finished / 4 + 4, MOST_UNFINISHED)
    requested, requested_at = math.min(requested + rate * (now() - requested_at), most), now()
    processes.host:send(("produce %d\n"):format(requested))
    if os.time() >= interrupt_at and processes:interrupt_job(audit) then
      interrupt_at = os.time() + INTERRUPT_SECONDS
    end
    if os.time() >= sample_at then
      take_sample(processes, audit, measure_store)
      sample_at = os.time() + SAMPLE_SECONDS
    end
    if os.time() >= reload_at and processes.worker then
      processes.worker:signal("SIGHUP")
      reload_at = os.time() + RELOAD_SECONDS
    end
  end
end

-- Returns whether it came true in time.
local function tick_until(processes, audit, condition)
  local deadline = os.time() + support.timeout
  while not condition() and os.time() < deadline do
    tick(processes, audit)
  end
  return condition()
end

-- This finds what only a rare kind of job leaves behind, which the slack of a gauge would hide.
local function empty_store(processes, audit, measure_store)
  local sample = {}
  processes.host:send("total_and_purge\n")
  local is_empty = tick_until(processes, audit, function()
    measure_store(sample)
    return audit.totals and (sample.store_entries or 0) <= MOST_ENTRIES_WHEN_EMPTY
  end)
  if not is_empty then
    report_fault("the store is not empty after a purge", ("it has %s entries"):format(sample.store_entries))
  end
end

local function shut_down(processes, audit, measure_store)
  processes.host:send("stop\n")
  tick_until(processes, audit, function()
    return audit:is_complete()
  end)
  processes:stop_workers(audit)
  if store.has_results then
    empty_store(processes, audit, measure_store)
  end
  processes:stop_host()
end

-- Returns the number of reloads.
local function read_log()
  local reloads = 0
  for line in io.lines(folder .. "/log") do
    local level, message = line:match("^%d%S+ (%a+) +(.*)")
    local is_expected = not level or level:lower() == "info"
    for _, beginning in ipairs(EXPECTED_IN_LOG) do
      is_expected = is_expected or message:sub(1, #beginning) == beginning
    end
    if not is_expected then
      report_fault("the log says: " .. message:gsub(" %a+=.*", ""), line)
    end
    reloads = reloads + (message == "reloaded" and 1 or 0)
  end
  return reloads
end

local function report(processes, audit)
  audit:catch_up()
  local counts, reloads = audit:check_all(report_fault), read_log()
  print(("  %d numbered jobs: %d done, %d failed, %d cancelled; %d children, handlers and ticks"):format(
    audit.last_number, counts.done, counts.failed, counts.cancelled, counts.others))
  print(("  %d kills, %d shutdowns, %d attempts run again"):format(
    processes.kills, processes.shutdowns, counts.repeats))
  print(("  %d forced stops"):format(counts.forced))
  print(("  %d reloads, %d refused"):format(reloads, audit.reloads.refused))
  print(gauges.check(samples, report_fault))
  if math.min(processes.kills, counts.forced, reloads, audit.reloads.refused) == 0 then
    report_fault("the soak was missing a kind of fault", "it needs kills, forced stops and reloads of both kinds")
  end
  local corruption = store.check and store.check(folder)
  if corruption then
    report_fault("the store is corrupt", corruption)
  end
end

local function attempt(action)
  local succeeded, problem = xpcall(action, debug.traceback)
  if not succeeded then
    report_fault("the soak has aborted", tostring(problem))
  end
end

-- A host that has died is to be reported, and must not take this process with it.
signal.signal(signal.SIGPIPE, function() end)
-- A broker can take minutes to start on a busy machine.
support.timeout = math.max(support.timeout, 240)
print(("%s, for %s minutes at up to %s jobs a second"):format(name, arg[2], rate))
attempt(function()
  require("pl.dir").makepath(folder)
  require("pl.dir").rmtree(folder)
  require("pl.dir").makepath(folder)
  local url, measure_store = store.start(folder)
  local audit = require("spec.soak.audit")(folder, store)
  local processes = require("spec.soak.processes")(folder, store, url)
  attempt(function()
    run_load(processes, audit, measure_store)
    shut_down(processes, audit, measure_store)
  end)
  report(processes, audit)
end)
process.clean_up()
for _, fault in ipairs(faults) do
  print(("  FAULT: %s (%d in all): %s"):format(fault.message, fault.count, fault.detail))
end
print(#faults == 0 and "  passed" or "  failed; see " .. folder)
os.exit(#faults == 0 and 0 or 1)
