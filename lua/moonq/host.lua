-- What `require "moonq"` adds for a host: moonq.open, and the methods that run callbacks.
-- The other methods are in C, and lua/definitions describes them.

---@class moonq.HostNative
---@field runtime_methods table
---@field future_methods table
---@field open fun(sources: moonq.Sources, state: table, ...): moonq.Runtime?, string?, moonq.ErrorCode?
---@field reload fun(runtime: moonq.Runtime, sources: moonq.Sources, done: function?): true?, string?, moonq.ErrorCode?
---@field advance fun(runtime: moonq.Runtime, duration: moonq.Duration): true?, string?, moonq.ErrorCode?
---@field read_clock fun(runtime: moonq.Runtime): number?, string?
---@field read_log fun(runtime: moonq.Runtime): string?, string?
---@field close fun(runtime: moonq.Runtime, grace: moonq.Duration?): true?, string?, moonq.ErrorCode?
---@field free fun(runtime: moonq.Runtime)
---@field finalize fun(runtime: moonq.Runtime)
---@field environment fun(owner: moonq.Runtime|moonq.Future): moonq.HostState
---@field collect fun(runtime: moonq.Runtime, all: boolean): true?, string?, moonq.ErrorCode?
---@field take fun(runtime: moonq.Runtime, state: moonq.HostState): function|true|nil, ...
---@field observe fun(runtime: moonq.Runtime, wanted: boolean): true?, string?, moonq.ErrorCode?
---@field future_id fun(future: moonq.Future): string
---@field release_future fun(future: moonq.Future)
---@field time_after fun(duration: moonq.Duration): number

---@type table, table, moonq.HostNative, moonq
local runtime_metatable, future_metatable, native, library = ...

---@alias moonq.Callback fun(job: moonq.Job)
---@alias moonq.ConfigurationSource string|moonq.Configuration The path of a YAML file, or a table of the same shape.
---@alias moonq.Sources moonq.ConfigurationSource[]

---What a runtime and its futures share. Its integer keys hold the callbacks that are due, for the C half.
---@class moonq.HostState
---@field runtime moonq.Runtime?
---@field sources moonq.ConfigurationSource[]
---@field main_source integer The index of the source that rt:reload may replace.
---@field observers moonq.Callback[]

---@class moonq
local moonq = library
---@class moonq.Runtime
local Runtime = native.runtime_methods
---@class moonq.Future
local Future = native.future_methods

---Raises unless `condition` holds. The error points at the user's line that called the public function.
---@param condition any
---@param message string
local function expect(condition, message)
  if not condition then
    error(message, 3)
  end
end

---@param name string
---@param duration moonq.Duration
---@return number seconds On the monotonic clock, the time at which the duration will have passed.
local function check_duration(name, duration)
  local valid, seconds = pcall(native.time_after, duration)
  if not valid then
    error("bad " .. name .. ": " .. tostring(seconds):match("%((.*)%)$"), 3)
  end
  return seconds
end

---@param value any
---@return boolean
local function is_source(value)
  return type(value) == "table" or type(value) == "string" and not value:find("%z")
end

---@param sources moonq.ConfigurationSource[]
---@param main_source integer
---@param test_start number?
---@param test_fakes table<string, function>?
---@return moonq.Runtime? runtime
---@return string? message
---@return moonq.ErrorCode? code
local function open(sources, main_source, test_start, test_fakes)
  ---@type moonq.HostState
  local state = { sources = sources, main_source = main_source, observers = {} }
  local runtime, message, code = native.open(sources, state, test_start, test_fakes)
  if not runtime then
    return nil, message, code
  end
  state.runtime = runtime
  return runtime
end

---Opens a runtime. The scripts are loaded and the workers running when it returns.
---@param configuration moonq.ConfigurationSource
---@return moonq.Runtime? runtime
---@return string? message
---@return moonq.ErrorCode? code
function moonq.open(configuration)
  expect(is_source(configuration), "moonq.open takes a path or a table, not " .. type(configuration))
  return open({ configuration }, 1)
end

---@param problem any
---@return table
local function capture_error(problem)
  return { type(problem) == "string" and debug.traceback(problem, 2) or problem }
end

---@param observers moonq.Callback[]
---@param job moonq.Job
---@return integer count
---@return table? problem
local function run_observers(observers, job)
  local problem
  for i = 1, #observers do
    local succeeded, raised = xpcall(observers[i], capture_error, job)
    problem = problem or not succeeded and raised or nil
  end
  return #observers, problem
end

---@param state moonq.HostState
---@param callback function|true|nil
---@param ... any
---@return integer? count
---@return table? problem
local function run_callback(state, callback, ...)
  if callback == true then
    return run_observers(state.observers, ...)
  elseif callback then
    local succeeded, raised = xpcall(callback, capture_error, ...)
    return 1, not succeeded and raised or nil
  end
end

---Runs every callback even if one raises, and returns the first error.
---@param runtime moonq.Runtime
---@param stop_at number? Until this time, one more outcome is fetched after each callback.
---@return integer count
---@return table? problem
local function run_due_callbacks(runtime, stop_at)
  local state = native.environment(runtime)
  local total, first_problem = 0, nil
  while true do
    local count, problem = run_callback(state, native.take(runtime, state))
    if not count then
      return total, first_problem
    end
    total, first_problem = total + count, first_problem or problem
    if stop_at and native.time_after(0) < stop_at then
      native.collect(runtime, false)
    end
  end
end

---Runs the callbacks of finished jobs. If any raises, the rest still run and then poll raises the first error.
---@param budget? moonq.Duration Stop once this has passed. Without it, run all that are due now.
---@return integer? count The number of callbacks that ran.
---@return string? message
---@return moonq.ErrorCode? code
function Runtime:poll(budget)
  expect(getmetatable(self) == runtime_metatable, "call this method with a colon, as in rt:poll()")
  local stop_at = budget ~= nil and check_duration("budget", budget) or nil
  local collected, message, code = native.collect(self, not stop_at)
  if not collected then
    return nil, message, code
  end
  local count, problem = run_due_callbacks(self, stop_at)
  if problem then
    error(problem[1], 0)
  end
  return count
end

---Calls `callback` from poll for every job that finishes from now on. nil removes all such callbacks.
---@param callback moonq.Callback?
---@return true? added
---@return string? message
---@return moonq.ErrorCode? code
function Runtime:on_finish(callback)
  expect(getmetatable(self) == runtime_metatable, "call this method with a colon, as in rt:on_finish(callback)")
  expect(callback == nil or type(callback) == "function", "rt:on_finish takes a function, or nil")
  local state = native.environment(self)
  -- A new list, because a poll may be walking the old one.
  local observers = callback and { unpack(state.observers) } or {}
  observers[#observers + 1] = callback
  state.observers = observers
  return native.observe(self, callback ~= nil)
end

---Reads the configuration, scripts and modules again on another thread. If they work, jobs that start from then on use
---them; otherwise nothing changes, and the log says why.
---@param configuration? moonq.ConfigurationSource In place of the last one given. A table is read again as it is now.
---@param callback? fun(reloaded: true?, message: string?, code: moonq.ErrorCode?) Runs in poll.
---@return true? begun
---@return string? message
---@return moonq.ErrorCode? code
---@overload fun(self: moonq.Runtime, callback: function): true?, string?, moonq.ErrorCode?
function Runtime:reload(configuration, callback)
  expect(getmetatable(self) == runtime_metatable, "call this method with a colon, as in rt:reload()")
  if type(configuration) == "function" and callback == nil then
    configuration, callback = nil, configuration
  end
  expect(configuration == nil or is_source(configuration), "rt:reload takes a path or a table, and then a function")
  expect(callback == nil or type(callback) == "function", "the callback of rt:reload must be a function")
  local state = native.environment(self)
  local sources = { unpack(state.sources) }
  sources[state.main_source] = configuration or sources[state.main_source]
  local begun, message, code = native.reload(self, sources, callback)
  if not begun then
    return nil, message, code
  end
  state.sources = sources
  return true
end

---@class moonq.CloseOptions
---@field grace moonq.Duration? In place of limits.shutdown_grace.

---Shuts down gracefully, waits for the workers, and runs the callbacks that are still due.
---@param options? moonq.CloseOptions
---@return true? closed
---@return string? message
---@return moonq.ErrorCode? code "timeout" if a stuck worker is still running.
function Runtime:close(options)
  expect(getmetatable(self) == runtime_metatable, "call this method with a colon, as in rt:close()")
  expect(options == nil or type(options) == "table", 'rt:close takes a table such as { grace = "2s" }')
  for key in pairs(options or {}) do
    expect(key == "grace", "unknown option " .. tostring(key) .. "; rt:close takes only grace")
  end
  local grace = options and options.grace
  if grace ~= nil then
    check_duration("grace", grace)
  end
  local closed, message, code = native.close(self, grace)
  local _, problem = run_due_callbacks(self)
  native.free(self)
  if problem then
    error(problem[1], 0)
  end
  if not closed then
    return nil, message, code
  end
  return true
end

runtime_metatable.__index = Runtime
runtime_metatable.__gc = native.finalize

---@param future moonq.Future
---@param key any
---@return any
function future_metatable.__index(future, key)
  return key == "id" and native.future_id(future) or Future[key]
end

future_metatable.__gc = native.release_future

---@class moonq.HostInternals
local internals = { native = native, open = open, is_source = is_source }

return moonq, internals
