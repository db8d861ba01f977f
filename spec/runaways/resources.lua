-- What this process holds, according to /proc, and the rule for whether that has grown.
local ffi = require("ffi")
local glob = require("spec.support.glob")

ffi.cdef([[
  int runaways_trim(size_t padding) __asm__("malloc_trim");
  int runaways_tune(int parameter, int value) __asm__("mallopt");
]])

-- Once glibc has freed one large block, it keeps up to 64 MiB for each thread, which malloc_trim does not give back.
-- Setting any threshold turns that off.
local M_TRIM_THRESHOLD = -1
assert(ffi.C.runaways_tune(M_TRIM_THRESHOLD, 128 * 1024) == 1)

-- How far each measure may rise. A leaked state is several hundred KiB, and a leaked trace is a mapping.
local SLACK = { KiB = 1024, mappings = 32, descriptors = 0, threads = 0, children = 0 }

local resources = {}

-- A process can end while it is being read.
local function read(path)
  local file = io.open(path)
  if not file then
    return ""
  end
  local text = file:read("*a")
  file:close()
  return text or ""
end

resources.PROCESS_ID = read("/proc/self/stat"):match("^%d+")

-- Zombies count too.
local function count_children()
  local count = 0
  for _, folder in ipairs(glob("/proc/[0-9]*")) do
    count = count + (read(folder .. "/stat"):match(".*%) %a (%d+)") == resources.PROCESS_ID and 1 or 0)
  end
  return count
end

function resources.threads()
  return glob("/proc/self/task/*")
end

function resources.sample()
  collectgarbage()
  collectgarbage()
  ffi.C.runaways_trim(0)
  return {
    KiB = tonumber(read("/proc/self/status"):match("RssAnon:%s*(%d+)")),
    mappings = select(2, read("/proc/self/maps"):gsub("\n", "")),
    descriptors = #glob("/proc/self/fd/*"),
    threads = #resources.threads(),
    children = count_children(),
  }
end

local function lowest(samples, name, first, last)
  local value = math.huge
  for index = first, last do
    value = math.min(value, samples[index][name])
  end
  return value
end

-- Compares the second quarter of the samples with the last; the first is the warm-up. A leak lifts the floor, so
-- each quarter counts with its lowest values.
-- Returns the changes as text, and adds a line to `faults` for each measure that has grown.
function resources.check(samples, faults)
  local quarter, changes = math.floor(#samples / 4), {}
  for _, name in ipairs({ "KiB", "mappings", "descriptors", "threads", "children" }) do
    local early = lowest(samples, name, quarter + 1, 2 * quarter)
    local late = lowest(samples, name, #samples - quarter + 1, #samples)
    changes[#changes + 1] = ("%+d %s"):format(late - early, name)
    if late > early + SLACK[name] then
      faults[#faults + 1] = ("%s grew from %d to %d"):format(name, early, late)
    end
  end
  return table.concat(changes, ", ")
end

return resources
