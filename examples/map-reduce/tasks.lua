-- Finds the most frequent words of some files: one job counts each file, and a last one merges the counts.
local moonq = require("moonq")

local tasks = {}

---@param ctx moonq.Context
---@param paths string[]
---@return string? id Of the job that will have the answer.
---@return any? error
function tasks.plan(ctx, paths)
  local entries, names = {}, {}
  for index, path in ipairs(paths) do
    names[index] = "file " .. index
    entries[index] = { name = names[index], task = "count", payload = path }
  end
  entries[#entries + 1] = { task = "merge", after = names }

  -- A later attempt gets the same ids, and starts no second workflow.
  local ids, problem = ctx:enqueue_many(entries)
  return ids and ids[#ids], problem
end

---@param _ moonq.Context
---@param path string
---@return table<string, integer>? counts
---@return any? error
function tasks.count(_, path)
  local file, problem = io.open(path)
  if not file then
    return nil, moonq.fatal(problem)
  end
  local counts = {}
  for line in file:lines() do
    for word in line:lower():gmatch("%a+") do
      counts[word] = (counts[word] or 0) + 1
    end
  end
  file:close()
  return counts
end

---@param ctx moonq.Context
---@return { files: integer, top: { word: string, count: integer }[] }
function tasks.merge(ctx)
  local inputs, totals = ctx:inputs(), {}
  for _, counts in ipairs(inputs) do
    for word, count in pairs(counts) do
      totals[word] = (totals[word] or 0) + count
    end
  end
  local ranking = {}
  for word, count in pairs(totals) do
    ranking[#ranking + 1] = { word = word, count = count }
  end
  table.sort(ranking, function(one, other)
    return one.count > other.count or one.count == other.count and one.word < other.word
  end)
  local top = moonq.array({ unpack(ranking, 1, math.min(#ranking, moonq.settings.top_words)) })
  return { files = #inputs, top = top }
end

return tasks
