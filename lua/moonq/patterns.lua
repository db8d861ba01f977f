-- The part of a worker's string.find that keeps its caller's loop compiled. The rest is in
-- runtime/exec/lua/stdlib/patterns.c. C is reached by tail calls, so that its errors name the script's call and line.

-- The two functions have the same C code. But the compiler knows the builtin, and where that looks for plain text,
-- compiled code searches by itself and cannot be stopped. So the builtin gets only short strings.
---@type function, function, lightuserdata
local builtin_find, stoppable_find, find_briefly_address = ...

local type = type

-- The longest search in such strings takes about a tenth of a millisecond.
local SHORT_SUBJECT = 4096

-- A call of a Lua C function ends a trace, and a call through the FFI does not. But a function that the FFI calls
-- cannot be stopped, so this one searches only for plain text, and only briefly.
local FIND_BRIEFLY_TYPE = "int (**)(const char *, int, double, const char *, int, int)"
local find_briefly_in_c = require("ffi").cast(FIND_BRIEFLY_TYPE, find_briefly_address)[0]

---The FFI is slow unless it is compiled. This function takes no `...`, so it is compiled even if its caller is not.
---@param subject any
---@param pattern any
---@param init any
---@param plain any
---@return integer position Of the text. 0 if it is absent, -1 if nothing was tried, or else minus where to go on.
local function find_briefly(subject, pattern, init, plain)
  if type(subject) == "string" and type(pattern) == "string" and (type(init) == "nil" or type(init) == "number") then
    return (find_briefly_in_c(subject, #subject, init or 1, pattern, #pattern, plain and 1 or 0))
  end
  return -1
end

---Takes `...`, because an error message tells a missing argument from nil.
---@param ... any
---@return any ...
local function find(...)
  local subject, pattern = ...
  if type(subject) == "string" and #subject <= SHORT_SUBJECT then
    return builtin_find(...)
  end
  local position = find_briefly(...)
  if position == -1 then
    return stoppable_find(...)
  elseif position == 0 then
    return nil
  elseif position > 0 then
    return position, position + #pattern - 1
  end
  return stoppable_find(subject, pattern, -position, true)
end

return find
