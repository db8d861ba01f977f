-- Patches a worker's standard library, so that scripts can run inside a host's process and be stopped by force.

---@type moonq.WorkerNative
local native = ...

-- A script may replace any global, and moonq must go on working.
local error, loadstring, package, pcall = error, loadstring, package, pcall
local select, tostring, type = select, tostring, type
local concat, format, gmatch, gsub = table.concat, string.format, string.gmatch, string.gsub
local jit_util = require("jit.util")
local function_info = jit_util.funcinfo
local trace_code = jit_util.tracemc --[[@as fun(number: integer): string?, number]]

---@class moonq.Stdlib
local stdlib = {}

---@param ... any
function _G.print(...)
  local parts = { ... }
  for i = 1, select("#", ...) do
    parts[i] = tostring(parts[i])
  end
  native.log(concat(parts, "\t"))
end

rawset(os, "exit", function(status)
  native.request_exit(status)
  error("os.exit would end the whole process; return or raise an error instead", 2)
end)

local has_lua_5_2_library = rawget(table, "pack") ~= nil
local original_execute = os.execute

---@param command? string
rawset(os, "execute", function(command)
  if command == nil then
    return original_execute()
  end
  return native.run_command(command, has_lua_5_2_library)
end)

-- Modules are read through the runtime, which keeps their text until the next reload.

---Compiles the first file that `path` gives for a module, or says where it has looked.
---@param name string
---@param path string
---@param compile fun(source: string, chunk_name: string): function?, string?
---@return function|string
function stdlib.find_module(name, path, compile)
  local stem = gsub(gsub(name, "%.", "/"), "%%", "%%%%")
  local tried = {}
  for template in gmatch(path, "[^;]+") do
    local file = gsub(template, "%?", stem)
    local source = native.read_module(file)
    if source then
      local chunk, problem = compile(source, "@" .. file)
      if not chunk then
        native.forget_module(file)
        error(format("error loading module '%s' from file '%s':\n\t%s", name, file, problem), 0)
      end
      return chunk
    end
    tried[#tried + 1] = format("\n\tno file '%s'", file)
  end
  return concat(tried)
end

---@param name string
package.loaders[2] = function(name)
  return stdlib.find_module(name, package.path, loadstring)
end

-- loadfile and dofile read through the runtime too, but only while scripts load. In a job, the file may be data that
-- changes.

---@type fun(): boolean
local is_in_job
local load, original_loadfile = load, loadfile

---@param path? string
---@param mode? string
---@param environment? table
---@return function?, string?
local function load_file(path, mode, environment)
  if type(path) ~= "string" or is_in_job() then
    return original_loadfile(path, mode, environment)
  end
  local is_readable, source = pcall(native.read_module, path)
  if not is_readable then
    -- The original has no size limit, and returns its errors instead of raising them.
    return original_loadfile(path, mode, environment)
  elseif not source then
    return nil, format("cannot open %s: No such file or directory", path)
  end
  local chunk, problem = load(source, "@" .. path, mode, environment)
  if not chunk then
    native.forget_module(path)
    return nil, problem
  end
  return chunk
end

rawset(_G, "loadfile", load_file)

---@param path? string
rawset(_G, "dofile", function(path)
  local chunk, problem = load_file(path)
  if not chunk then
    error(problem, 0)
  end
  return chunk()
end)

-- Records where each compiled trace lies, for runtime/exec/lua/force_stop.c.

---@type table<integer, string>
local trace_locations = {}
---@type function?
local script_trace_handler

---@param what string
---@param number integer
---@param started_in function
---@param position integer
---@param ... any
local function on_trace(what, number, started_in, position, ...)
  if what == "start" then
    trace_locations[number] = function_info(started_in, position).loc
  elseif what == "stop" then
    local code, address = trace_code(number)
    if code then
      native.add_trace(number, address, #code)
    end
  elseif what == "flush" then
    native.clear_traces()
  end
  if script_trace_handler then
    script_trace_handler(what, number, started_in, position, ...)
  end
end

-- Keeps this string interned. LuaJIT needs it while it aborts a trace, and if that allocation fails, LuaJIT starts
-- over until it has corrupted the bytecode.
stdlib.kept_event_name = "abort"

local attach = rawget(jit, "attach")
attach(on_trace, "trace")

-- LuaJIT keeps one handler for each event, so a script's trace handler is chained behind on_trace.
rawset(jit, "attach", function(handler, event)
  if event == "trace" then
    script_trace_handler = handler
    return
  end
  if event == nil and handler == script_trace_handler then
    script_trace_handler = nil
  end
  attach(handler, event)
end)

-- With a handler attached, LuaJIT reports an aborted trace by searching down the stack for a Lua function, and older
-- releases run off its end if a tail call to a builtin has left none. So every task and coroutine runs above a Lua
-- function of moonq's.

---@param ... any
---@return any ...
local function pass(...)
  return ...
end

for _, name in ipairs({ "create", "wrap" }) do
  local original = coroutine[name]
  rawset(coroutine, name, function(body)
    if type(body) ~= "function" then
      error(format("bad argument #1 to '%s' (function expected, got %s)", name, type(body)), 2)
    end
    return original(function(...)
      return pass(body(...))
    end)
  end)
end

---Makes the function that runs a job. It returns no values if the task returned none, which C can check quickly.
---@param tasks table<integer, moonq.TaskFunction>
---@param ctx moonq.Context
---@return fun(index: integer, payload: any): any, any
function stdlib.new_caller(tasks, ctx)
  -- The fields of ctx raise outside a job.
  function is_in_job()
    return (pcall(function()
      return ctx.attempt
    end))
  end
  local function call(index, payload)
    local task = tasks[index]
    local result, err = task(ctx, payload)
    -- Comparing with nil would take a NULL pointer for nothing.
    if result or err or result == false or err == false then
      return result, err
    end
  end
  -- If this were compiled, a single trace would have to serve every task.
  jit.off(call)
  return call
end

---Enters and leaves a trace, which LuaJIT needs after a jump out of one.
---@param number integer The trace that was left, or 0.
---@return string? traceback
function stdlib.recover(number)
  for _ = 1, 1000 do
  end
  local place = trace_locations[number]
  return place and "stack traceback:\n\t" .. place .. ": in compiled code"
end

-- Compiled now, because a jump out of a finalizer leaves the compiler switched off.
stdlib.recover(0)

return stdlib
