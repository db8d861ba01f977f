-- Taking measurements, and printing them beside their targets.
local figures = { ROUNDS = 5, ROW = "%-46s %-30s %8s %10s  %s" }

figures.build = os.getenv("BUILD") or "build"

---@param name string A measurement of main.c.
---@param amount number
---@return string command
function figures.in_c(name, amount)
  return ("%s/bench/measure %s %d"):format(figures.build, name, amount)
end

---@param name string A measurement of measure.lua.
---@param amount number
---@return string command
function figures.in_lua(name, amount)
  return ("%s bench/measure.lua %s %d"):format(arg[-1], name, amount)
end

---@param script string
---@return string[] names Of its tasks, in order. TASKS=PATTERN in the environment leaves out those that do not match.
function figures.task_names(script)
  local names = {}
  for name in pairs(dofile(script)) do
    names[#names + 1] = name:find(os.getenv("TASKS") or "") and name or nil
  end
  table.sort(names)
  return names
end

---@param command string
---@return number[] numbers All that it prints, and at least one.
function figures.run_for_all(command)
  local pipe = assert(io.popen(command))
  local numbers = {}
  for number in pipe:lines("*n") do
    numbers[#numbers + 1] = number
  end
  pipe:close()
  assert(#numbers > 0, "no number came from " .. command)
  return numbers
end

---@param command string
---@return number
function figures.run(command)
  return figures.run_for_all(command)[1]
end

---@param numbers number[]
---@param fraction number
---@return number
function figures.percentile(numbers, fraction)
  table.sort(numbers)
  return numbers[math.ceil(#numbers * fraction)]
end

---@param numbers number[]
---@return number
function figures.median(numbers)
  return figures.percentile(numbers, 0.5)
end

---@param commands table<string, string>
---@param rounds integer?
---@return table<string, number>
function figures.medians(commands, rounds)
  local samples, result = {}, {}
  for _ = 1, rounds or figures.ROUNDS do
    for name, command in pairs(commands) do
      samples[name] = samples[name] or {}
      table.insert(samples[name], figures.run(command))
    end
  end
  for name, numbers in pairs(samples) do
    result[name] = figures.median(numbers)
  end
  return result
end

---For differences that are smaller than the machine's drift. Each round takes both, in alternating order.
---@param measure fun(is_baseline: boolean): number
---@param rounds integer
---@return number value, number baseline Of the round with the median ratio.
function figures.median_pair(measure, rounds)
  local results = {}
  for round = 1, rounds do
    local first = round % 2 == 0
    results[round] = { [first] = measure(first) }
    results[round][not first] = measure(not first)
  end
  table.sort(results, function(one, other)
    return one[false] / one[true] < other[false] / other[true]
  end)
  local median = results[math.ceil(rounds / 2)]
  return median[false], median[true]
end

---@alias bench.Relation ">="|">"|"<="|"<"

---@param value number
---@param relation bench.Relation
---@param target number
---@return string
function figures.target_status(value, relation, target)
  local met = { [">="] = value >= target, [">"] = value > target, ["<="] = value <= target, ["<"] = value < target }
  return met[relation] and "met" or "MISSED"
end

---@param measure string
---@param detail string
---@param value number
---@param relation bench.Relation
---@param target number
function figures.report(measure, detail, value, relation, target)
  local status = figures.target_status(value, relation, target)
  print(figures.ROW:format(measure, detail, ("%.2f"):format(value), relation .. " " .. target, status))
  io.stdout:flush()
end

---@param measure string
---@param unit string A format for each of the two numbers.
---@param value number
---@param baseline number
---@param relation bench.Relation
---@param target number
function figures.compare(measure, unit, value, baseline, relation, target)
  figures.report(measure, (unit .. " against " .. unit):format(value, baseline), value / baseline, relation, target)
end

---A figure that has no target.
---@param measure string
---@param detail string
---@param value number
function figures.show(measure, detail, value)
  print(figures.ROW:format(measure, detail, ("%.2f"):format(value), "", ""))
  io.stdout:flush()
end

return figures
