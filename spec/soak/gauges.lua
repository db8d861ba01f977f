-- What must stay flat, and the rule that checks it.
--
-- The first quarter of a soak is its warm-up. A gauge's level is the lower quartile of its samples, because large jobs,
-- reloads and backlogs only ever add to it for a while, whereas a leak lifts the floor. The level of the last quarter
-- may exceed that of the second by the gauge's slack, and no more.
local dirent = require("posix.dirent")
local process = require("spec.support.process")
local system = require("spec.support.system")

-- By the end of a gauge's name. Resident memory includes what the allocator has freed and not given back, so the heap
-- is the finer test.
local SLACK = {
  { "_memory_KiB$", amount = 1024 },
  { "_heap_KiB$", amount = 128 },
  { "_mappings$", fraction = 0.1 },
  { "_descriptors$", amount = 1 },
  { "_threads$", amount = 0 },
  { "_children$", amount = 0 },
  { "^store_KiB$", amount = 256 },
  -- The log never shrinks, and any slow reader, such as the soak's own, can put off a checkpoint.
  { "^store_wal_KiB$", amount = 4096 },
  { "^store_entries$", amount = 250 },
  { "^kept_jobs$", amount = 10 },
  { "^undelivered_jobs$", amount = 100 },
}

local gauges = {}

-- Adds those of a process to the sample. Its memory leaves out mapped files, which the system pages as it likes.
function gauges.measure_process(sample, name, id)
  local folder = "/proc/" .. id
  local status = process.read(folder .. "/status")
  sample[name .. "_memory_KiB"] = tonumber(status:match("RssAnon:%s*(%d+)"))
  sample[name .. "_threads"] = tonumber(status:match("Threads:%s*(%d+)"))
  sample[name .. "_descriptors"] = #dirent.dir(folder .. "/fd") - 2
  sample[name .. "_mappings"] = select(2, process.read(folder .. "/maps"):gsub("\n", ""))
  sample[name .. "_children"] = #system.children(id)
end

local function level(samples, name, quarter)
  local values = {}
  for index = math.floor(#samples * (quarter - 1) / 4) + 1, math.floor(#samples * quarter / 4) do
    values[#values + 1] = samples[index][name]
  end
  table.sort(values)
  return values[math.ceil(#values / 4)] or 0
end

local function slack(name, early)
  for _, rule in ipairs(SLACK) do
    if name:find(rule[1]) then
      return rule.amount or rule.fraction * early
    end
  end
  error("no rule checks " .. name)
end

local function names_in(sample)
  local names = require("pl.tablex").keys(sample or {})
  table.sort(names)
  return names
end

-- Returns a table of the levels as text, and calls `report_fault` for each that has grown.
function gauges.check(samples, report_fault)
  local lines = { ("  %-20s %9s %9s %9s"):format("level in quarter", 2, 3, 4) }
  for _, name in ipairs(names_in(samples[#samples])) do
    local early, late = level(samples, name, 2), level(samples, name, 4)
    lines[#lines + 1] = ("  %-20s %9d %9d %9d"):format(name, early, level(samples, name, 3), late)
    if late > early + slack(name, early) then
      report_fault(name .. " has grown", ("from %d to %d"):format(early, late))
    end
  end
  return table.concat(lines, "\n")
end

return gauges
