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
-- The system shares the processors by thread, so beside busy processes it takes many workers to get a large share.
local WORKERS = number_from("WORKERS", 4 + 2 * BUSY)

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

local function run_all()
  local samples, failed, stops = {}, 0, 0
  for _, runaway in ipairs(runaways.list()) do
    if (runaway.script .. " " .. runaway.name):find(os.getenv("FILTER") or "") then
      math.randomseed(SEED)
      local started_at = os.clock()
      local outcome = stop_many_times(runaway, ROUNDS, WORKERS)
      local text = "%5d stops, %3d too early, %4.1fs of CPU; %s"
      text = text:format(outcome.stops, outcome.too_early, os.clock() - started_at, outcome.growth)
      print_row(runaway.name, text, outcome.faults)
      failed, stops = failed + math.min(#outcome.faults, 1), stops + outcome.stops
      samples[#samples + 1] = resources.sample()
    end
  end
  assert(#samples > 0, "no runaway matches FILTER")
  -- A leak that is too slow to show in one runaway's stops adds up over all of them.
  local faults = {}
  if #samples >= 8 then
    print_row("the whole run", resources.check(samples, faults), faults)
  end
  print(("%d runaways, %d stops, %d failed"):format(#samples, stops, failed))
  return failed == 0 and #faults == 0
end

-- This program's own traces would pass for growth.
jit.off()
print(("%s, %d workers, %d busy processes, seed %d"):format(arg[-1], WORKERS, BUSY, SEED))
local busy_ids = start_busy_processes()
local finished, result = pcall(run_all)
if #busy_ids > 0 then
  os.execute("kill " .. table.concat(busy_ids, " "))
end
if not finished then
  print(result)
end
io.stdout:flush()
os.exit(finished and result and 0 or 1)
