-- Sockets on loopback.
local ffi = require("ffi")
local socket = require("posix.sys.socket")
local unistd = require("posix.unistd")

ffi.cdef("int getsockname(int descriptor, void *address, unsigned *size);")

local sockets = {}

-- Returns a descriptor that listens on a free port, and that port. Some versions of luaposix cannot tell it.
function sockets.listen()
  local listener = assert(socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0))
  assert(socket.setsockopt(listener, socket.SOL_SOCKET, socket.SO_REUSEADDR, 1))
  assert(socket.bind(listener, { family = socket.AF_INET, addr = "127.0.0.1", port = 0 }))
  assert(socket.listen(listener, 64))
  local address = ffi.new("uint8_t[16]")
  assert(ffi.C.getsockname(listener, address, ffi.new("unsigned[1]", 16)) == 0)
  return listener, address[2] * 256 + address[3]
end

-- Returns a descriptor, or nothing if the connection is refused.
function sockets.connect(port)
  local descriptor = assert(socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0))
  if socket.connect(descriptor, { family = socket.AF_INET, addr = "127.0.0.1", port = port }) then
    return descriptor
  end
  unistd.close(descriptor)
end

-- A port that nothing listens on. A closed connection is left on it, so for a minute the system gives it to no other
-- spec, while a server that sets SO_REUSEADDR can still take it.
function sockets.free_port()
  local listener, port = sockets.listen()
  local client = assert(sockets.connect(port))
  unistd.close((assert(socket.accept(listener))))
  unistd.close(client)
  unistd.close(listener)
  return port
end

return sockets
