-- A worker's table.concat. LuaJIT takes seconds to format millions of numbers, so those are joined in slices, between
-- which a forced stop can act. This is Lua because compiled code would bypass the replacement of a builtin's C code.
-- The original is reached by tail calls, so that its errors name the script's call and line.

local ceil, concat, floor, min = math.ceil, table.concat, math.floor, math.min
local rawget, tonumber, type = rawget, tonumber, type
-- Only a LuaJIT that has rawlen obeys __len for tables.
local rawlen = rawget(_G, "rawlen")

-- The slowest number takes about a microsecond.
local SLICE = 2 ^ 17

---A position as LuaJIT reads it on x86-64, or nothing if LuaJIT refuses it.
---@param value any
---@return integer?
local function to_position(value)
  local number = type(value) ~= "cdata" and tonumber(value)
  if number and number > -2 ^ 31 and number < 2 ^ 31 then
    return number < 0 and ceil(number) or floor(number)
  end
  return number and -2 ^ 31 or nil
end

---Whether the range has many numbers, or else where its first element is that cannot be joined.
---@param list table
---@param first integer
---@param last integer
---@return boolean is_slow
---@return integer? bad_position
local function inspect(list, first, last)
  local numbers = 0
  for position = first, last do
    local kind = type(rawget(list, position))
    if kind == "number" then
      numbers = numbers + 1
    elseif kind ~= "string" then
      return false, position
    end
  end
  return numbers > SLICE
end

---@param list table
---@param separator? string
---@param i? integer
---@param j? integer
---@return string
local function concat_range(list, separator, i, j)
  local first = type(i) == "nil" and 1 or to_position(i)
  local last = type(j) == "nil" and (rawlen and rawlen(list) or #list) or to_position(j)
  if not first or not last or last - first < SLICE then
    return concat(list, separator, i, j)
  end
  local is_slow, bad_position = inspect(list, first, last)
  local kind = type(separator)
  if not is_slow or kind ~= "nil" and kind ~= "string" and kind ~= "number" then
    return concat(list, separator, bad_position or first, last)
  end
  local slices = {}
  for start = first, last, SLICE do
    slices[#slices + 1] = concat(list, separator, start, min(start + SLICE - 1, last))
  end
  return concat(slices, separator)
end

rawset(table, "concat", function(list, separator, i, j)
  -- Most ranges lie within the first slice. The test is written out, because calls are slow in the interpreter.
  if type(list) == "table" then
    local last = j or rawlen and rawlen(list) or #list
    local ends_early = (not j or type(j) == "number") and last >= 0 and last <= SLICE
    if not ends_early or i and not (type(i) == "number" and i >= 0 and i <= SLICE) then
      return concat_range(list, separator, i, j)
    end
  end
  return concat(list, separator, i, j)
end)
