-- Each of these is a way past a simpler watchdog.
local tasks = {}

local function spin()
  while true do end
end

function tasks.spin_in_error_handler()
  xpcall(error, spin)
end

function tasks.spin_interpreted_with_looping_handler()
  jit.off()
  while true do xpcall(spin, spin) end
end

function tasks.spin_in_tail_calls()
  return tasks.spin_in_tail_calls()
end

function tasks.spin_in_gsub()
  string.gsub("a", ".", spin)
end

function tasks.spin_in_tostring_of_error()
  error(setmetatable({}, { __tostring = spin }))
end

function tasks.spin_over_fresh_coroutines()
  while true do coroutine.resume(coroutine.create(spin)) end
end

function tasks.spin_on_concatenation()
  local text
  for i = 1, 1e18 do text = "number " .. i end
  return text
end

function tasks.spin_after_own_trace_handler()
  local function handler() end
  jit.attach(handler, "trace")
  jit.attach(handler)
  jit.flush()
  spin()
end

function tasks.spin_removing_the_hook()
  while true do pcall(debug.sethook) end
end

function tasks.spin_ignoring_sleep(ctx)
  while true do pcall(ctx.sleep, ctx, "1h") end
end

function tasks.spin_with_raising_finalizer()
  rawset(_G, "guard", newproxy(true))
  getmetatable(rawget(_G, "guard")).__gc = function() error("from a finalizer") end
  coroutine.wrap(spin)()
end

function tasks.hog_in_one_string()
  return #("x"):rep(1e9)
end

function tasks.hog_by_doubling()
  local text = "x"
  while true do pcall(function() text = text .. text end) end
end

function tasks.hog_in_one_array()
  local numbers = {}
  for i = 1, 1e9 do numbers[i] = i end
  return numbers
end

function tasks.hog_interpreted()
  jit.off()
  local kept = {}
  for i = 1, 1e9 do kept["key" .. i] = function() return i end end
  return kept
end

function tasks.hog_in_cdata()
  local kept = {}
  for i = 1, 1e9 do kept[i] = require("ffi").new("char[?]", 100000) end
  return kept
end

function tasks.hog_with_the_collector_stopped()
  collectgarbage("stop")
  for i = 1, 1e9 do rawset(_G, "last", { i }) end
end

function tasks.hog_through_coroutines()
  coroutine.wrap(tasks.hog_through_coroutines)()
end

function tasks.hog_through_gsub()
  string.gsub("a", ".", function() coroutine.wrap(tasks.hog_through_gsub)() end)
end

return tasks
