-- Loops in places where LuaJIT suspends hooks, or that change how it compiles.
local ffi = require("ffi")

local tasks = {}

local function spin()
  while true do end
end

local function drop_proxy(finalizer)
  getmetatable(newproxy(true)).__gc = finalizer
end

-- The collector then calls finalizers as the compiled loop exits.
local function make_garbage()
  for i = 1, 1e18 do rawset(_G, "last", { i }) end
end

function tasks.spin_in_finalizer()
  drop_proxy(spin)
  collectgarbage()
  spin()
end

function tasks.spin_in_finalizer_of_compiled_code()
  drop_proxy(spin)
  make_garbage()
end

function tasks.spin_in_finalizer_that_is_compiled()
  local function count(turns)
    for _ = 1, turns do end
  end
  count(1000)
  ffi.gc(ffi.new("int[1]"), function() count(1e18) end)
  make_garbage()
end

function tasks.spin_in_finalizer_behind_pcall()
  drop_proxy(function()
    while true do xpcall(spin, spin) end
  end)
  make_garbage()
end

function tasks.spin_in_finalizers_at_close()
  local kept = {}
  rawset(_G, "kept", kept)
  for i = 1, 3 do
    kept[i] = newproxy(true)
    getmetatable(kept[i]).__gc = spin
  end
  spin()
end

function tasks.spin_in_finalizer_made_at_close()
  rawset(_G, "kept", newproxy(true))
  getmetatable(rawget(_G, "kept")).__gc = function() drop_proxy(spin) end
  spin()
end

function tasks.spin_in_finalizer_of_file()
  getmetatable(io.tmpfile()).__gc = function(file)
    if file ~= io.stdin and file ~= io.stdout and file ~= io.stderr then
      file:close()
      spin()
    end
  end
  make_garbage()
end

-- Each block is stored by the call that allocates it, so it leaks only if its finalizer is cut short.
function tasks.spin_making_finalizers()
  ffi.cdef("int posix_memalign(void **, size_t, size_t); void free(void *);")
  local function free(holder) ffi.C.free(holder[0]) end
  while true do ffi.C.posix_memalign(ffi.gc(ffi.new("void *[1]"), free), 16, 1000) end
end

function tasks.spin_in_debug_hook()
  debug.sethook(spin, "l")
  spin()
end

function tasks.spin_in_trace_handler()
  jit.attach(function() spin() end, "trace")
  spin()
end

function tasks.spin_in_record_handler()
  jit.attach(function() spin() end, "record")
  spin()
end

function tasks.spin_after_own_record_handler()
  for _ = 1, 1000 do rawset(_G, "last", nil) end
  jit.attach(function() end, "record")
  spin()
end

function tasks.spin_after_profiling()
  local profiler = require("jit.profile")
  profiler.start("fi1000000", function() end)
  profiler.stop()
  spin()
end

function tasks.spin_on_ffi_call()
  ffi.cdef("int getpid(void);")
  while true do ffi.C.getpid() end
end

function tasks.spin_on_ffi_fill()
  local bytes = ffi.new("char[?]", 1e5)
  while true do ffi.fill(bytes, 1e5, 1) end
end

function tasks.spin_on_table_concat()
  local pieces = {}
  for i = 1, 2000 do pieces[i] = "abcdefgh" end
  while true do rawset(_G, "last", table.concat(pieces)) end
end

function tasks.spin_in_ffi_callback()
  ffi.cdef("void qsort(void *, size_t, size_t, int (*)(const void *, const void *));")
  ffi.C.qsort(ffi.new("int[2]"), 2, 4, spin)
end

-- The large allocation comes when the loop has been compiled.
local function when_compiled(allocate)
  for i = 1, 1000 do rawset(_G, "last", allocate(i < 1000 and 1 or 1e8)) end
end

function tasks.hog_in_compiled_rep()
  when_compiled(function(size) return ("x"):rep(size * 10) end)
end

function tasks.hog_in_compiled_table()
  local new = require("table.new")
  when_compiled(function(size) return new(size, 0) end)
end

function tasks.hog_in_compiled_cdata()
  local bytes = ffi.typeof("char[?]")
  when_compiled(function(size) return bytes(size * 10) end)
end

function tasks.hog_in_one_concatenation()
  local a = ("x"):rep(1e6)
  return #(a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a .. a)
end

function tasks.hog_in_finalizer()
  local function hoard()
    local kept = {}
    for i = 1, 1e9 do kept[i] = i end
  end
  for _ = 1, 10 do drop_proxy(hoard) end
  make_garbage()
end

function tasks.hog_in_finalized_cdata()
  local kept = {}
  local function finalize() end
  for i = 1, 1e9 do kept[i - i % 2] = ffi.gc(ffi.new("int[1]"), finalize) end
end

return tasks
