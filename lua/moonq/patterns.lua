-- The parts of a worker's string.find and string.gmatch that keep their callers' loops compiled. The rest is in
-- runtime/exec/lua/patterns.c. C is reached by tail calls, so that its errors name the script's call and line.

---@type function, function, function
local original_find, stoppable_find, next_match = ...

local type = type

-- LuaJIT compiles its own search for plain text into a trace, where a call of a C function would end the trace. That
-- search cannot be stopped, so it gets only what takes it at most about 0.2 ms.
local MAX_TEXT_SIZE = 128
local MAX_SUBJECT_SIZE = 2 ^ 14
local MAX_SUBJECT_SIZE_FOR_ONE_BYTE = 2 ^ 21

-- Whether a pattern has no special character. Patterns that are built from data must neither fill the memory nor keep
-- the others out for good, so the first few misses of each period are remembered until the period ends.
local REMEMBERED_MISSES, MISSES_IN_PERIOD = 256, 2 ^ 16
---@type table<string, boolean>
local is_text = {}
local misses = 0

---@param pattern string
local function note_miss(pattern)
  misses = misses + 1
  if misses <= REMEMBERED_MISSES then
    is_text[pattern] = not stoppable_find(pattern, "[$%%(*+.?[^-]")
  elseif misses == MISSES_IN_PERIOD then
    is_text, misses = {}, 0
  end
end

---Takes `...`, because an error message tells a missing argument from nil.
---@param ... any
---@return any ...
local function find(...)
  local subject, pattern, init, plain = ...
  if type(pattern) == "string" and #pattern <= MAX_TEXT_SIZE then
    local is_plain = plain or is_text[pattern]
    if is_plain == nil then
      note_miss(pattern)
    elseif
      is_plain
      and type(subject) == "string"
      and (#subject <= MAX_SUBJECT_SIZE or #pattern == 1 and #subject <= MAX_SUBJECT_SIZE_FOR_ONE_BYTE)
      and (type(init) == "nil" or type(init) == "number")
    then
      -- This cannot raise, and is no tail call because a trace may have only a few.
      local first, last = original_find(subject, pattern, init, true)
      if first then
        return first, last
      end
      return nil
    end
  end
  return stoppable_find(...)
end

---A trace that calls a C closure fits only that closure, and keeps it alive. One trace fits all of these.
---@param iteration userdata
---@param subject string
---@param pattern string
---@return function
local function new_iterator(iteration, subject, pattern)
  return function()
    return next_match(iteration, subject, pattern)
  end
end

return find, new_iterator
