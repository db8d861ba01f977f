-- Calls of the builtins that a worker replaces. Each task returns a line for each call, and runs in a host too.
local new_table = require("table.new")

local tasks = {}

local function new_random(seed)
  return function(limit)
    seed = seed * 48271 % 2147483647
    return seed % limit + 1
  end
end

local function show(value)
  if type(value) == "table" then
    local members = {}
    for key, member in pairs(value) do members[#members + 1] = key .. "=" .. show(member) end
    -- A comparator keeps the sort that is being tested out of this.
    table.sort(members, function(a, b) return a < b end)
    return "{" .. table.concat(members, ",") .. "}"
  elseif type(value) == "string" and #value > 300 then
    local sum = 0
    for i = 1, #value do sum = (sum * 31 + value:byte(i)) % 2 ^ 32 end
    return #value .. " bytes with the sum " .. sum
  end
  return type(value) == "function" and "function" or tostring(value)
end

local function outcome(...)
  local parts = { ... }
  for i = 1, select("#", ...) do parts[i] = show(parts[i]) end
  return table.concat(parts, " ")
end

--- Calls `subject` from a line of this file and by that name, which errors mention.
local function try(subject, ...)
  return outcome(pcall(function(...) return outcome(subject(...)) end, ...))
end

local function list_of(count, make)
  local list = {}
  for i = 1, count do list[i] = make(i) end
  return list
end

function tasks.insert()
  local random, lines = new_random(1), {}
  for round = 1, 1000 do
    local list = new_table(random(12) - 1, random(3) * 4 - 4)
    for i = 1, random(10) - 1 do list[i] = random(8) > 1 and i or nil end
    list[-random(4)] = "below"
    local position = ({ random(16) - 5, random(16) / 2 - 2, tostring(random(5)) })[random(3)]
    lines[round] = try(table.insert, list, position, round % 7 > 0 and "new" or nil) .. show(list) .. #list
  end
  for _, arguments in ipairs({ {}, { 1, 2 }, { 1, 2, 3 }, { {} }, { {}, "x", 1 }, { {}, {}, 1 }, { {}, 1, 2, 3 } }) do
    lines[#lines + 1] = try(table.insert, unpack(arguments))
  end
  return lines
end

function tasks.sort()
  local random, lines, compared = new_random(2), {}, nil
  local function ordered_by(is_less)
    local metatable = {}
    function metatable.__lt(a, b)
      compared = (compared * 31 + a.id * 100 + b.id) % 2 ^ 32
      return is_less(a.key, b.key)
    end
    return function(i) return setmetatable({ id = i, key = random(5) }, metatable) end
  end
  local makers = {
    function() return random(1000) end,
    function(i) return -i end,
    function() return ({ 0, -1 / math.huge, 1 })[random(3)] end,
    function() return random(6) == 1 and 0 / 0 or random(50) end,
    function() return ("ab\0"):rep(random(3)) .. random(9) end,
    function() return random(20) == 1 and "text" or random(9) end,
    function() return random(20) > 1 and random(9) or nil end,
    ordered_by(function(a, b) return a < b end),
    ordered_by(function(a, b) return a <= b end),
    ordered_by(function() return random(3) > 1 end),
  }
  for round = 1, 1000 do
    local list = list_of(random(40) - 1, makers[round % #makers + 1])
    compared = 0
    lines[round] = try(table.sort, list) .. show(list) .. compared
  end
  for _, arguments in ipairs({ {}, { 1 }, { { 2, 1 }, false }, { { 2, 1 }, "x" }, { { 1, 2, 3, 4, 5 }, rawequal } }) do
    lines[#lines + 1] = try(table.sort, unpack(arguments))
  end
  return lines
end

function tasks.concat()
  local lines = {}
  local values = { nil, 1, 2.5, "3", -1, 9, 1e18, 0 / 0, "x", false }
  for i = 1, 10 do
    for j = 1, 10 do
      lines[#lines + 1] = try(table.concat, { "a", 2, "c", 0.5 }, values[j % 4], values[i], values[j])
    end
  end
  local count = 2 ^ 17 + 10
  local long = list_of(count, function(i) return i % 10 end)
  for _, arguments in ipairs({ {}, { ",", 2.5, count - 1 }, { 0, "3" }, { "", 0 }, { "", 1, 2 ^ 30 }, { {} } }) do
    lines[#lines + 1] = try(table.concat, long, unpack(arguments))
  end
  long[count - 1] = true
  lines[#lines + 1] = try(table.concat, long)
  lines[#lines + 1] = try(table.concat, list_of(count, function() return "a" end))
  lines[#lines + 1] = try(table.concat, "text") .. try(table.concat, nil)
  lines[#lines + 1] = try(table.concat, setmetatable({ 1 }, { __len = error, __index = error }))
  return lines
end

function tasks.load()
  local lines = {}
  local function run(...)
    local _, chunk, problem = pcall(load, ...)
    lines[#lines + 1] = chunk and try(chunk) or problem
  end
  local function reader(...)
    local pieces, index = { ... }, 0
    return function()
      index = index + 1
      return pieces[index]
    end
  end
  for padding = 1010, 1030 do
    for _, source in ipairs({ "return 'a\\n' .. 12345", "\r\nerror('here')", "x = = 1", "return [[\n]], name" }) do
      source = (" "):rep(padding) .. source
      run(source)
      run(source, "=named", "t", { name = "given" })
      run(reader(source, " -- more"))
    end
  end
  local has_buffers, buffer = pcall(require, "string.buffer")
  for _, source in ipairs(has_buffers and { "return 1", "x = = 1", (" "):rep(3000) .. "error('here')" } or {}) do
    run(buffer.new():put(source))
    run(buffer.new():put(source), "=named")
  end
  run()
  run(io.stdin)
  run(reader("return ", 1, 2, "", "3"))
  run(reader("return ", {}))
  run(reader())
  run(function() error("from the reader") end)
  lines[#lines + 1] = try(loadstring, ("x "):rep(1000)) .. try(loadstring, ("x "):rep(1000), "=named")
  return lines
end

-- In a large state, a worker converts the strings among many arguments by itself.
function tasks.numerals()
  local lines, ballast = {}, ("x"):rep(2 ^ 22)
  for _, last in ipairs({ "7", " 0x10 ", "1e2", "2.5", "300", "", "x", {}, 5, 5LL }) do
    local arguments = list_of(100, function(i) return i % 2 == 0 and "0" .. i or i end)
    arguments[101], arguments[102] = last, "9"
    for _, subject in ipairs({ string.char, math.min, math.max, bit.band, bit.bor, bit.bxor }) do
      lines[#lines + 1] = try(subject, unpack(arguments))
    end
    for _, ending in ipairs({ "%d%s", "%5.1f%%%q", "%c%-3s", "%x\0%i", "%", "%5", "%y", "%\0", "%d%d%d", "" }) do
      lines[#lines + 1] = try(string.format, ("%d%%%.2s"):rep(25) .. ("%q%02x"):rep(25) .. ending, unpack(arguments))
    end
  end
  lines[#lines + 1] = try(os.date, "!%Y-%m-%d", 0) .. try(os.date, "!*t", 0) .. try(os.date, {}) .. #ballast
  return lines
end

return tasks
