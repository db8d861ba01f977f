-- Waits for programs and pipes, and reads that never end.
local tasks = {}

local MORE_THAN_A_PIPE_HOLDS = ("x"):rep(2 ^ 18)

function tasks.spin_execute()
  os.execute("sleep 1000")
end

function tasks.spin_execute_again_in_pcall()
  while true do
    pcall(os.execute, "sleep 1000 & sleep 1000")
  end
end

function tasks.spin_short_programs()
  while true do
    os.execute("true")
    io.popen("true"):close()
  end
end

function tasks.spin_pipe_read()
  return io.popen("sleep 1000"):read("*a")
end

function tasks.spin_pipe_lines()
  for _ in io.popen("yes"):lines() do end
end

function tasks.spin_pipe_write()
  local pipe = io.popen("sleep 1000", "w")
  while true do
    pipe:write(MORE_THAN_A_PIPE_HOLDS)
  end
end

function tasks.spin_pipe_close()
  io.popen("sleep 1000"):close()
end

function tasks.spin_pipe_collected()
  io.popen("sleep 1000")
  while true do
    collectgarbage()
  end
end

function tasks.spin_beside_open_pipe()
  local pipe = io.popen("sleep 1000", "w")
  pipe:write("never flushed")
  while pipe do end
end

function tasks.spin_execute_in_finalizer()
  getmetatable(newproxy(true)).__gc = function()
    os.execute("sleep 1000")
  end
  while true do
    collectgarbage()
  end
end

function tasks.spin_number_after_endless_blanks()
  return io.popen("yes ''"):read("*n")
end

function tasks.spin_line_of_endless_zeros()
  return io.open("/dev/zero"):read("*l")
end

function tasks.spin_lines_of_endless_zeros()
  for _ in io.lines("/dev/zero") do end
end

return tasks
