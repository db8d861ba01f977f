-- Compares the speed of a script's tasks in a worker with their speed in plain luajit.
-- Every run is a new process, because LuaJIT compiles the same code differently from one run to the next.
-- TASKS=PATTERN chooses tasks by name, and PAIRS sets how many pairs of runs each one gets.
local figures = require("bench.figures")

local PAIRS = tonumber(os.getenv("PAIRS")) or 15

---@param script string
---@param name string
---@return number in_worker, number in_plain Seconds of processor time, from the pair with the median ratio.
local function time_task(script, name)
  local first_result
  return figures.median_pair(function(is_plain)
    local command = ("%s bench/time_task.lua %s %s %s"):format(arg[-1], is_plain and "plain" or "worker", script, name)
    local seconds, result = unpack(figures.run_for_all(command))
    first_result = first_result or assert(result)
    assert(result == first_result, name .. " does not return the same result in every run")
    return seconds
  end, PAIRS)
end

---Prints each task's speed as a share of plain luajit's, then the geometric mean and the worst.
---@param script string Its tasks use no arguments, take about 0.1 s, and return a number that checks their work.
---@param title string What the tasks are.
---@param target number For the geometric mean.
return function(script, title, target)
  local names = figures.task_names(script)
  local product, worst_ratio, worst_name = 1, math.huge, ""
  for _, name in ipairs(names) do
    local in_worker, in_plain = time_task(script, name)
    local ratio = in_plain / in_worker
    figures.show("  " .. name, ("%.0fms against %.0fms"):format(in_worker * 1e3, in_plain * 1e3), ratio)
    product = product * ratio
    if ratio < worst_ratio then
      worst_ratio, worst_name = ratio, name
    end
  end
  if #names > 0 then
    figures.report(title .. " / plain luajit", "geometric mean of " .. #names, product ^ (1 / #names), ">=", target)
    figures.show("  the worst", worst_name, worst_ratio)
  end
end
