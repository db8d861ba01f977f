-- Stops every runaway many times, prints a line for each, and fails if one was not stopped cleanly.
-- It runs in any LuaJIT host, from the root of the tree. rules.mk lists the variables that it reads.
package.path = "./?.lua;" .. package.path

local resources = require("spec.runaways.resources")
local runaways = require("spec.support.runaways")
local stop_many_times = require("spec.runaways.stops")

local function number_from(variable, default)
  return tonumber(os.getenv(variable) or "") or default
end

local ROUNDS, SEED, BUSY = number_from("ROUNDS", 1000), number_from("SEED", 1), number_from("BUSY", 0)
local WORKERS = number_from("WORKERS", 4)
-- The system shares the processors by thread, so beside busy processes it takes many workers to get a large share.
-- They are spread over several hosts, because the threads of one process wait for each other to map memory.
local HOSTS = number_from("HOSTS", 1 + math.floor(BUSY / 2))
-- Which of the hosts this is, from 0. The process that starts the hosts has no number.
local HOST_NUMBER = number_from("HOST_NUMBER", HOSTS == 1 and 0 or nil)

-- Returns their ids. Each also ends by itself if this process dies.
local function start_busy_processes()
  local command = ("while kill -0 %s; do :; done >/dev/null 2>&1 & echo $!"):format(resources.PROCESS_ID)
  local ids = {}
  for index = 1, BUSY do
    local shell = assert(io.popen(command))
    ids[index] = assert(shell:read("*n"))
    shell:close()
  end
  return ids
end

local function print_row(name, text, faults)
  print(("%-6s %-44s %s"):format(#faults == 0 and "ok" or "FAILED", name, text))
  for _, fault in ipairs(faults) do
    print("         " .. fault)
  end
  io.stdout:flush()
end

local function chosen_runaways()
  local chosen = {}
  for _, runaway in ipairs(runaways.list()) do
    chosen[#chosen + 1] = (runaway.script .. " " .. runaway.name):find(os.getenv("FILTER") or "") and runaway or nil
  end
  assert(#chosen > 0, "no runaway matches FILTER")
  return chosen
end

-- Returns how many runaways passed and how many checks failed.
local function run_own_share()
  local samples, passed, failed = {}, 0, 0
  for index, runaway in ipairs(chosen_runaways()) do
    if index % HOSTS == HOST_NUMBER then
      math.randomseed(SEED)
      local started_at = os.clock()
      local outcome = stop_many_times(runaway, { rounds = ROUNDS, workers = WORKERS, ample_seconds = 0.2 * HOSTS })
      local text = "%5d stops, %3d too early, %4.1fs of CPU; %s"
      text = text:format(outcome.stops, outcome.too_early, os.clock() - started_at, outcome.growth)
      print_row(runaway.name, text, outcome.faults)
      passed = passed + (#outcome.faults == 0 and 1 or 0)
      failed = failed + #outcome.faults
      samples[#samples + 1] = resources.sample()
    end
  end
  -- A leak that is too slow to show in one runaway's stops adds up over all of them.
  local faults = {}
  if #samples >= 4 then
    print_row("all of this host's", resources.check(samples, faults), faults)
  end
  return passed, failed + #faults
end

-- Runs this program in each host, and adds up their last lines. A host that crashes leaves runaways that did not pass.
local function run_in_hosts()
  local command = 'for number in $(seq 0 %d); do BUSY=0 HOSTS=%d HOST_NUMBER=$number "%s" "%s" & done; wait'
  local hosts = assert(io.popen(command:format(HOSTS - 1, HOSTS, arg[-1], arg[0])))
  local passed, failed = 0, 0
  for line in hosts:lines() do
    local more_passed, more_failed = line:match("^(%d+) of %d+ runaways passed; (%d+)")
    if more_passed then
      passed, failed = passed + tonumber(more_passed), failed + tonumber(more_failed)
    else
      print(line)
      io.stdout:flush()
    end
  end
  hosts:close()
  return passed, failed
end

-- This program's own traces would pass for growth.
jit.off()
local total, is_started_by_run = #chosen_runaways(), os.getenv("HOST_NUMBER") ~= nil
if not is_started_by_run then
  print(("%d x %s with %d workers, %d busy processes, seed %d"):format(HOSTS, arg[-1], WORKERS, BUSY, SEED))
end
local busy_ids = start_busy_processes()
local finished, passed, failed = pcall(HOST_NUMBER and run_own_share or run_in_hosts)
if #busy_ids > 0 then
  os.execute("kill " .. table.concat(busy_ids, " "))
end
assert(finished, passed)
print(("%d of %d runaways passed; %d checks failed"):format(passed, total, failed))
io.stdout:flush()
os.exit(passed == total and failed == 0 and 0 or 1)
