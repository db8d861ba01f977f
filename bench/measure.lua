-- The measurements that need a Lua host. Each runs in a process of its own and prints one number.
local moonq = require("moonq")
local seconds_now = require("bench.seconds_now")

local CRUNCH_SIZE = 500

---@param workers integer
---@param count integer
---@param add fun(runtime: moonq.Runtime, index: integer): any
---@return number jobs_a_second
local function rate_of(workers, count, add)
  local queues = { default = { capacity = count } }
  local runtime = assert(moonq.open({ workers = workers, scripts = { "bench/tasks.lua" }, queues = queues }))
  local started_at = seconds_now()
  for index = 1, count do
    assert(add(runtime, index))
  end
  assert(runtime:drain())
  local elapsed = seconds_now() - started_at
  assert(runtime:stats().succeeded == count)
  assert(runtime:close())
  return count / elapsed
end

---@type table<string, fun(amount: integer): number>
local measurements = {}

measurements["enqueue"] = function(count)
  return rate_of(1, count, function(runtime, index)
    return runtime:enqueue("no_op", { x = index, y = 2, speed = 3 })
  end)
end

measurements["submit"] = function(count)
  return rate_of(1, count, function(runtime, index)
    return runtime:submit("no_op", { x = index, y = 2, speed = 3 })
  end)
end

for workers = 1, 2 do
  measurements["crunch-on-" .. workers] = function(count)
    return rate_of(workers, count, function(runtime)
      return runtime:enqueue("crunch", CRUNCH_SIZE)
    end)
  end
end

print(measurements[arg[1]](assert(tonumber(arg[2])) --[[@as integer]]))
