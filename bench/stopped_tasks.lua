-- Tasks that never end, for time_stops.lua. Each is given the address of a record in the host's memory, and notes there
-- when its timeout is due and when its code has ended.
local ffi = require("ffi")
local seconds_now = require("bench.seconds_now")

ffi.cdef("int getppid(void);")

local loops = {}

function loops.compiled_loop()
  while true do
  end
end

function loops.interpreted_loop()
  jit.off()
  while true do
  end
end

function loops.os_clock()
  while os.clock() >= 0 do
  end
end

function loops.ffi_call()
  while true do
    ffi.C.getppid()
  end
end

function loops.ffi_fill()
  local size = 65536
  local bytes = ffi.new("char[?]", size)
  for round = 1, math.huge do
    ffi.fill(bytes, size, round % 256)
  end
end

function loops.table_concat()
  local words, length = {}, 0
  for index = 1, 1000 do
    words[index] = "word" .. index
  end
  while true do
    length = length + #table.concat(words, " ")
  end
end

function loops.string_format()
  local length = 0
  for round = 1, math.huge do
    length = length + #("%d: %.3f"):format(round, round / 7)
  end
end

function loops.backtracking_pattern()
  local _ = ("a"):rep(60):find(("a*"):rep(30) .. "b")
end

function loops.os_execute()
  os.execute("sleep 3")
end

---@type { due_at: number, ended_at: number }
local times

-- on_stop is the first of a script's code to run after a stop, and it comes before the state is closed.
require("moonq").on_stop(function()
  if times then
    times.ended_at = seconds_now()
  end
end)

local tasks = {}
for name, loop in pairs(loops) do
  ---@param ctx moonq.Context
  ---@param address number
  tasks[name] = function(ctx, address)
    times = ffi.cast("struct { double due_at, ended_at; } *", address) --[[@as any]]
    times.due_at = seconds_now() + ctx:remaining()
    loop()
  end
end
return tasks
