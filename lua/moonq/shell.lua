-- An io.popen whose command dies with moonq. Only LuaJIT can make a file object, so an ordinary file is opened and
-- its descriptor is replaced by the pipe.

---@type fun()
local flush_written = select(1, ...)
---@type fun(): userdata
local new_process = select(2, ...)
---@type fun(process: userdata, file: file*, command: string, mode: string): true?, string?, integer?
local start = select(3, ...)
---@type fun(process: userdata, gives_status: boolean): true?, string?, integer?
local finish = select(4, ...)

-- A script may replace any global, and moonq must go on working.
local find, rawget, select, type = string.find, rawget, select, type
local get_environment, set_environment = debug.getfenv, debug.setfenv
local file_type, open, original_popen, output = io.type, io.open, io.popen, io.output
local methods = getmetatable(io.stdout).__index
local close_file = methods.close

local has_lua_5_2_library = rawget(table, "pack") ~= nil
-- The key of the process in the environment of its file. The two are thus collected together.
local PROCESS = {}

local IS_TEXT = { string = true, number = true }

---Takes `...`, because an error message tells a missing argument from nil.
---@param ... any The command, and the mode.
rawset(io, "popen", function(...)
  local command, mode = ...
  mode = type(mode) == "nil" and "r" or mode
  if not (IS_TEXT[type(command)] and IS_TEXT[type(mode)]) then
    -- This only raises. In a tail call, its error names the script's call and line.
    return original_popen(...)
  end
  -- The command may read what the script has written.
  flush_written()
  ---@type any The C library also knows "e", for close-on-exec.
  local null_mode = find(mode, "w") and "we" or "re"
  -- Finalizers run from the newest object to the oldest, and the pipe must close before the wait for its command.
  local process = new_process()
  local file, message, number = open("/dev/null", null_mode)
  if not file then
    return nil, message, number
  end
  set_environment(file, { [PROCESS] = process })
  local started
  started, message, number = start(process, file, command, mode)
  if not started then
    close_file(file)
    return nil, message, number
  end
  return file
end)

---Returns a function that also waits for the command, if the file is a pipe.
---@param close function
---@return function
local function waiting(close)
  return function(...)
    local file = select("#", ...) == 0 and output() or ...
    local process = file_type(file) == "file" and rawget(get_environment(file), PROCESS)
    if not process then
      return close(...)
    end
    close(file)
    return finish(process, has_lua_5_2_library)
  end
end

rawset(methods, "close", waiting(close_file))
rawset(io, "close", waiting(io.close))
