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

-- In milliseconds, at the 99th percentile. A job finishes only after its state has been closed, so that counts too.
measurements["stop-latency"] = function(rounds)
  local script, timeout, grace = "spec/cases/runaways/plain.lua", 0.05, 0.02
  local runtime = assert(moonq.open({ workers = 1, scripts = { script }, limits = { stop_grace = grace } }))
  local latencies = {}
  for task in pairs(dofile(script)) do
    for _ = 1, task:find("^spin_") and rounds or 0 do
      local job = assert(assert(runtime:submit(task, nil, { timeout = timeout })):wait())
      assert(job.error.kind == "timeout")
      latencies[#latencies + 1] = (job.finished_at - job.started_at - timeout - grace) * 1000
    end
  end
  assert(runtime:close())
  table.sort(latencies)
  return latencies[math.ceil(#latencies * 0.99)]
end

print(measurements[arg[1]](assert(tonumber(arg[2])) --[[@as integer]]))
