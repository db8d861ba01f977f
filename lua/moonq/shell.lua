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
local error, rawget, select, type = error, rawget, select, type
local find, format = string.find, string.format
local get_environment, set_environment = debug.getfenv, debug.setfenv
local file_type, open, output = io.type, io.open, io.output
local methods = getmetatable(io.stdout).__index
local close_file = methods.close

local has_lua_5_2_library = rawget(table, "pack") ~= nil
-- The key of the process in the environment of its file. The two are thus collected together.
local PROCESS = {}

---@param position integer
---@param value any
local function check_string(position, value)
  if type(value) ~= "string" and type(value) ~= "number" then
    error(format("bad argument #%d to 'popen' (string expected, got %s)", position, type(value)), 3)
  end
end

---@param command string
---@param mode? string
rawset(io, "popen", function(command, mode)
  mode = mode == nil and "r" or mode
  check_string(1, command)
  check_string(2, mode)
  ---@cast mode string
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
