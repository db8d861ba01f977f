-- Generates calls of string.find, match, gmatch and gsub from a seed, makes them, and describes what they gave. It runs
-- alike in a worker and in the host, whose functions are LuaJIT's own.
local tasks = {}

local random = math.random

local function pick(list)
  return list[random(list.n or #list)]
end

local function join(count, make, ...)
  local parts = {}
  for i = 1, count do
    parts[i] = make(...)
  end
  return table.concat(parts)
end

local function any_byte()
  return string.char(random(0, 255))
end

local BYTES = { "a", "a", "a", "b", "b", "Z", "1", " ", "(", ")", "]", "-", "^", "$", "%", ".", "\0", "\n", "\233" }
local ITEMS = { "a", "a", "b", ".", ".", " ", "1", "%a", "%d", "%s", "%w", "%A", "%S", "%z", "%Z", "%.", "%%", "%(" }
local MEMBERS = { "a", "b", "a-z", "0-9", "z-a", "%a", "%S", "%z", "%]", "]", "^", "-", "%-", "a-%", " ", "\128-\255" }
local QUANTIFIERS = { "", "", "", "*", "+", "-", "?" }
local OTHER_PARTS = { "()", "%b()", "%bab", "%baa", "%1", "%1", "%2" }
local FRAGMENTS = { "(", ")", "[", "[^", "]", "%", "%b", "%b(", "%f", "%fa", "%0", "%9", "^", "$", "*", "-", "?", "\0" }
local TEMPLATE_PARTS = { "x", "yz", "%0", "%1", "%1", "%2", "%9", "%%", "%a", "%", "\0" }
local ODD_NUMBERS = { 0, -0.5, 0.5, 1.9, -1.9, 2 ^ 31 - 1, 2 ^ 31, -2 ^ 31, 2 ^ 32 + 2, 2 ^ 53, 1 / 0, -1 / 0, 0 / 0 }
local ODD_VALUES = { n = 10, nil, true, false, {}, 12, 1.5, "2", " 0x2 ", "x", 1LL }

local function subject_byte()
  return random(12) == 1 and any_byte() or pick(BYTES)
end

local function class()
  return "%" .. (random(4) == 1 and any_byte() or string.char(pick({ 64, 96 }) + random(26)))
end

local function member()
  return random(8) == 1 and class() or pick(MEMBERS)
end

local function set()
  return pick({ "[", "[", "[^" }) .. join(random(3), member) .. "]"
end

local function part(depth)
  local draw = random(20)
  if draw <= 9 then
    return pick(ITEMS) .. pick(QUANTIFIERS)
  elseif draw <= 13 then
    return pick({ set, set, class })() .. pick(QUANTIFIERS)
  elseif draw <= 16 and depth < 2 then
    return "(" .. join(random(2), part, depth + 1) .. ")"
  end
  return draw == 17 and "%f" .. set() or draw == 18 and pick(FRAGMENTS) or pick(OTHER_PARTS)
end

-- Near the limits of 32 captures and of a pattern's complexity. Little is left to backtrack over.
local function long_case()
  local captures = join(pick({ 0, 3, random(30, 33) }), pick, { "()", "(a)", "(b?)" })
  local repeats = pick({ "a?", "a?", "b*", "b-", "b?", "ba+" })
  local count = random(196, 201) - (random(2) == 1 and #captures or 0)
  local subject = repeats == "ba+" and ("ba"):rep(210) or ("a"):rep(240)
  local start = "^" .. captures .. pick({ "", "a?^?", ".?a", "a-" })
  return subject, start .. repeats:rep(count) .. pick({ "", "b?" })
end

local function subject_and_pattern()
  local draw = random(200)
  if draw == 1 then
    return long_case()
  end
  local subject = join(random(0, 12), subject_byte)
  if draw <= 30 then
    return subject, subject:sub(random(12), random(12))
  elseif draw <= 45 then
    return subject, join(random(0, 5), pick, random(2) == 1 and FRAGMENTS or BYTES)
  end
  return subject, pick({ "", "", "", "^" }) .. join(random(3), part, 0) .. pick({ "", "", "", "", "$" })
end

local function describe(...)
  local parts = {}
  for i = 1, select("#", ...) do
    local value = select(i, ...)
    local kind = type(value)
    local has_address = kind == "table" or kind == "function"
    parts[i] = kind == "string" and ("%q"):format(value) or has_address and kind or tostring(value)
  end
  return table.concat(parts, ", ")
end

local REPLACEMENTS = {
  describe,
  string.upper,
  string.rep,
  function() end,
  function(first) return first == "a" and {} or first ~= "b" and 1.5 end,
  function(first) return (string.gsub(first, ".", "%0%0")) end,
  function() error("on purpose", 2) end,
  { a = "A", b = false, [" "] = true, [""] = 7, "one", "two" },
  setmetatable({}, { __index = function(_, key) return describe(key) end }),
}

local function position()
  return random(6) == 1 and pick(ODD_NUMBERS) or random(-14, 14)
end

local function arguments_for(name)
  local arguments = { n = pick({ 2, 2, 3, 4 }), subject_and_pattern() }
  if name == "gsub" then
    arguments.n = pick({ 3, 3, 4 })
    arguments[3] = random(2) == 1 and pick(REPLACEMENTS) or join(random(0, 3), pick, TEMPLATE_PARTS)
    arguments[4] = position()
  else
    arguments[3], arguments[4] = position(), random(2) == 1
  end
  if random(12) == 1 then
    arguments[random(4)] = pick(ODD_VALUES)
  elseif random(60) == 1 then
    arguments.n = random(0, 5)
  end
  return arguments
end

-- An error's text depends on how the function was called.
local FORMS = {
  "return describe(string.NAME(...))",
  "local renamed = string.NAME return describe(renamed(...))",
  "return describe(pcall(string.NAME, ...))",
  "local function last(...) return string.NAME(...) end\nreturn describe(last(...))",
  "local self = ... return describe(self:NAME(select(2, ...)))",
  "return describe(setmetatable({}, { __index = string }):NAME(...))",
}
local NAMES = { "find", "match", "gmatch", "gsub" }

-- Goes on past the end, where an iterator must keep giving nothing.
local function describe_iteration(...)
  local iterator = select(-1, ...)
  if type(iterator) ~= "function" then
    return describe(...)
  end
  local steps = { describe(...) }
  for i = 2, 16 do
    steps[i] = describe(iterator())
  end
  return table.concat(steps, "; ")
end

local function compile_forms(name)
  local forms = {}
  for index, form in ipairs(FORMS) do
    local source = "local describe = ... return function(...) " .. form:gsub("NAME", name) .. " end"
    forms[index] = assert(loadstring(source, "=caller"))(name == "gmatch" and describe_iteration or describe)
  end
  return forms
end

-- Returns a line for each call.
function tasks.generated(_, options)
  math.randomseed(options.seed)
  local lines, forms = {}, {}
  for i = 1, options.count do
    local name = pick(NAMES)
    forms[name] = forms[name] or compile_forms(name)
    local form = random(20) == 1 and 6 or random(5)
    local arguments = arguments_for(name)
    local _, outcome = pcall(forms[name][form], unpack(arguments, 1, arguments.n))
    lines[i] = ("%s(%s) in form %d: %s"):format(name, describe(unpack(arguments, 1, arguments.n)), form, outcome)
  end
  return lines
end

-- Every byte after "%", against every byte.
function tasks.classes()
  local lines, bytes = {}, {}
  for byte = 0, 255 do
    bytes[byte + 1] = string.char(byte)
  end
  local subject = table.concat(bytes)
  for _, byte in ipairs(bytes) do
    lines[#lines + 1] = describe(byte, pcall(string.gsub, subject, "%" .. byte, ""))
    lines[#lines + 1] = describe(byte, pcall(string.gsub, subject, "[%" .. byte .. "]", ""))
  end
  return lines
end

-- Each kind of repetition and capture, on both sides of the limits. ".?ab" matches once "." is left out.
function tasks.limits()
  local lines = {}
  for _, unit in ipairs({ "a?", "b?", "a*", "a-", "a+b", "a?a", "()", "(a)", "(" }) do
    for _, count in ipairs({ 31, 32, 33, 197, 198, 199, 200, 201 }) do
      for _, start in ipairs({ "^", "^()", "^(a?)", "^.?ab" }) do
        local subject = (unit == "a+b" and "ab" or "a"):rep(420)
        subject = start == "^.?ab" and "ab" .. subject or subject
        lines[#lines + 1] = describe(start, unit, count, pcall(string.find, subject, start .. unit:rep(count)))
      end
    end
  end
  return lines
end

-- Subjects, texts and results around the sizes at which a worker's functions change their method.
function tasks.long_strings()
  local lines = {}
  for _, size in ipairs({ 255, 256, 511, 512, 513, 1024, 1025, 1026, 2 ^ 16 - 1, 2 ^ 16, 2 ^ 16 + 1, 2 ^ 17 + 1 }) do
    local run = "<" .. ("a"):rep(size - 1)
    local subject = run .. "b" .. run .. "c"
    local doubled = subject:gsub("<a+", "%0%0")
    lines[#lines + 1] = describe(size, subject:find("c", 1, true), subject:find("bd"), subject:find("b."))
    lines[#lines + 1] = describe(size, subject:find(run .. "c", 1, true), subject:find(run .. "d"), run:find("aa", -2))
    lines[#lines + 1] = describe(size, subject:find("ab"), subject:find("b"), run:find("ab"), run:find("b", -size))
    lines[#lines + 1] = describe(size, (run .. "."):find("a.", 1, true), subject:find("ac", -size - 1))
    lines[#lines + 1] = describe(size, subject:match("^(<a*)b%1()") == run, subject:find("^(<a*b)%1"))
    lines[#lines + 1] = describe(size, doubled == run .. run .. "b" .. run .. run .. "c", run:gsub(".", "%0") == run)
  end
  return lines
end

-- Loops that run for long enough to be compiled.
function tasks.hot_loops()
  local lines = {}
  for _, pattern in ipairs({ "", "b", "1b", "1.", "%d+", "]", "\0", "\0." }) do
    for _, plain in ipairs({ false, true }) do
      local sum = 0
      for i = 1, 600 do
        -- Short and long subjects are searched by different code.
        local padding = (" "):rep(i % 2 * 5000)
        local first, last = ("a" .. i .. padding .. "b]1.\0"):find(pattern, i % 7 - 2, plain)
        sum = sum + (first and first * i + last or 0)
      end
      lines[#lines + 1] = describe(pattern, plain, sum)
    end
  end
  return lines
end

return tasks
