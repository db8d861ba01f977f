-- Gets a worker stuck in foreign C code, until a spec opens a gate or cleans up.
local process = require("spec.support.process")

local stuck = { library = process.build .. "/spec/stuck.so" }

local Gate = {}
Gate.__index = Gate

local CALL = [[(function(ffi) ffi.cdef("void stuck_block(const char *), stuck_spin(const char *);")]]
  .. [[ ffi.load(%q, true) ffi.C.stuck_%s(%q) end)(require("ffi"));]]

-- A gate's fields `block` and `spin` are each one line of Lua, for a script. The first sleeps in C and ignores EINTR,
-- and the second loops in C. Both return once the file `path` exists.
function stuck.gate()
  local folder = process.folder()
  return setmetatable({
    folder = folder,
    path = folder .. "/gate",
    block = "do " .. CALL:format(stuck.library, "block", folder) .. " end",
    spin = "do " .. CALL:format(stuck.library, "spin", folder) .. " end",
  }, Gate)
end

function Gate:open()
  process.write(self.path, "")
end

-- Whether some thread has reached the C code.
function Gate:is_entered()
  return require("posix.unistd").access(self.folder .. "/entered") == 0
end

return stuck
