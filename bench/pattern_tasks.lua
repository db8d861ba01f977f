-- Ordinary uses of the pattern functions. Each returns a number that depends on all its results.
local tasks = {}

local LINES, PADDED, QUERIES = {}, {}, {}
for i = 1, 64 do
  local level = i % 8 == 0 and "ERROR" or "INFO"
  LINES[i] = ("2024-03-%02d 12:%02d:07 %s user%d GET /api/items/%d?page=2 took %dms"):format(
    i % 28 + 1,
    i % 60,
    level,
    i,
    i * 7919,
    i * 13
  )
  PADDED[i] = (" "):rep(i % 5) .. "some words, number " .. i .. (" "):rep(i % 3)
  QUERIES[i] = ("id=%d&name=user%d&lang=en"):format(i * 31, i)
end
local DOCUMENT = (table.concat(LINES, "\r\n") .. "\r\n"):rep(32)
local ENTITIES = { ["<"] = "&lt;", [">"] = "&gt;", ["&"] = "&amp;" }

---@param name string
---@param count integer
---@param use fun(index: integer): integer
local function add(name, count, use)
  tasks[name] = function()
    local sum = 0
    for i = 1, count do
      sum = sum + use(i % 64 + 1)
    end
    return sum
  end
end

add("find_plain", 5e6, function(i)
  return LINES[i]:find("/items/", 1, true) or 0
end)

add("find_word", 5e6, function(i)
  return LINES[i]:find("ERROR") or 0
end)

add("find_pattern", 2e5, function(i)
  return LINES[i]:find("%d+ms") or 0
end)

add("find_prefix", 2e6, function(i)
  return LINES[i]:find("^2024") or 0
end)

add("find_in_document", 4e6, function(i)
  return DOCUMENT:find("\r\n", i * 1000, true) or 0
end)

add("match_fields", 4e5, function(i)
  local _, _, day, level = LINES[i]:match("^(%d+)-(%d+)-(%d+) [%d:]+ (%u+)")
  return #day + #level
end)

add("match_trim", 3e5, function(i)
  return #PADDED[i]:match("^%s*(.-)%s*$")
end)

add("gmatch_words", 1e5, function(i)
  local size = 0
  for word in LINES[i]:gmatch("%S+") do
    size = size + #word
  end
  return size
end)

add("gmatch_pairs", 2e5, function(i)
  local size = 0
  for key, value in QUERIES[i]:gmatch("([^&=]+)=([^&]*)") do
    size = size + #key + #value
  end
  return size
end)

add("gsub_string", 1e5, function(i)
  return #LINES[i]:gsub("%s+", "_")
end)

add("gsub_table", 2e5, function(i)
  return #QUERIES[i]:gsub("[<>&]", ENTITIES)
end)

add("gsub_function", 2e5, function(i)
  return #PADDED[i]:gsub("%a+", string.upper)
end)

return tasks
