-- What /proc says about other processes.
local dirent = require("posix.dirent")

local system = {}

-- Returns the process's state letter and its parent's id, or nothing if the process is gone.
local function status_of(id)
  local file = io.open("/proc/" .. id .. "/stat")
  local text = file and file:read("*a")
  if file then
    file:close()
  end
  return (text or ""):match(".*%) (%a) (%d+)")
end

-- A zombie is not running.
function system.is_running(id)
  local state = status_of(id)
  return state ~= nil and state ~= "Z"
end

-- Returns the ids of a process's children, zombies included. The default parent is this process.
function system.children(parent)
  parent = tostring(parent or require("posix.unistd").getpid())
  local ids = {}
  for name in dirent.files("/proc") do
    if name:find("^%d+$") and select(2, status_of(name)) == parent then
      ids[#ids + 1] = tonumber(name)
    end
  end
  return ids
end

function system.count_descriptors(id)
  return #dirent.dir("/proc/" .. id .. "/fd") - 2
end

function system.await_end(id)
  require("spec.support").await(function()
    return not system.is_running(id)
  end)
end

return system
