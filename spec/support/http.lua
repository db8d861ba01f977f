-- Just enough of an HTTP client to hold requests open, and to hang up on them.
local fcntl = require("posix.fcntl")
local poll = require("posix.poll")
local signal = require("posix.signal")
local socket = require("posix.sys.socket")
local support = require("spec.support")
local unistd = require("posix.unistd")

local http = {}

local Connection = {}
Connection.__index = Connection

local connections = {}

-- Gives nil if nothing listens there.
function http.connect(port)
  local descriptor = assert(socket.socket(socket.AF_INET, socket.SOCK_STREAM, 0))
  local connection = setmetatable({ descriptor = descriptor, received = "" }, Connection)
  connections[connection] = true
  return socket.connect(descriptor, { family = socket.AF_INET, addr = "127.0.0.1", port = port }) and connection
end

function Connection:send(text)
  while #text > 0 do
    text = text:sub(assert(socket.send(self.descriptor, text)) + 1)
  end
  return self
end

-- Sends the text again and again without reading, until the server has taken nothing for `seconds`, has answered with a
-- reset, or has taken `most` bytes. Gives how many it has taken.
function Connection:flood(text, most, seconds)
  local flags, total = fcntl.fcntl(self.descriptor, fcntl.F_GETFL), 0
  local handler = signal.signal(signal.SIGPIPE, signal.SIG_IGN)
  assert(fcntl.fcntl(self.descriptor, fcntl.F_SETFL, bit.bor(flags, fcntl.O_NONBLOCK)))
  while total < most and poll.poll({ [self.descriptor] = { events = { OUT = true } } }, seconds * 1000) == 1 do
    local size = socket.send(self.descriptor, text:sub(total % #text + 1))
    if not size then
      break
    end
    total = total + size
  end
  assert(fcntl.fcntl(self.descriptor, fcntl.F_SETFL, flags))
  signal.signal(signal.SIGPIPE, handler)
  return total
end

-- Tells the server that nothing more will come.
function Connection:finish_sending()
  assert(socket.shutdown(self.descriptor, socket.SHUT_WR))
  return self
end

-- Waits for the next thing that comes, and tells whether that is the connection's end. It waits for less than the
-- server's own timeout.
function Connection:has_ended()
  assert(poll.rpoll(self.descriptor, math.min(support.timeout, 50) * 1000) == 1, "nothing came")
  return (socket.recv(self.descriptor, 1) or "") == ""
end

function Connection:request(method, path, body, headers)
  local lines = { ("%s %s HTTP/1.1"):format(method, path), "Content-Length: " .. #(body or "") }
  for name, value in pairs(require("pl.tablex").union({ Host = "localhost" }, headers or {})) do
    lines[#lines + 1] = name .. ": " .. value
  end
  return self:send(table.concat(lines, "\r\n") .. "\r\n\r\n" .. (body or ""))
end

function Connection:post(path, body)
  return self:request("POST", path, body)
end

-- Adds at least `size` bytes to `received`, by default one.
function Connection:receive(size)
  local pieces, missing = { self.received }, size or 1
  while missing > 0 do
    assert(poll.rpoll(self.descriptor, support.timeout * 1000) == 1, "no reply came")
    local text = assert(socket.recv(self.descriptor, 2 ^ 16))
    assert(text ~= "", "the server hung up")
    pieces[#pieces + 1], missing = text, missing - #text
  end
  self.received = table.concat(pieces)
end

-- Gives the next reply's status, body and head.
function Connection:reply()
  while not self.received:find("\r\n\r\n", 1, true) do
    self:receive()
  end
  local head = self.received:match("^.-\r\n\r\n")
  local size = #head + tonumber(head:match("Content%-Length: (%d+)") or 0)
  self:receive(size - #self.received)
  local body = self.received:sub(#head + 1, size)
  self.received = self.received:sub(size + 1)
  return tonumber(head:match("^HTTP/1.1 (%d+)")), body, head
end

function Connection:close()
  unistd.close(self.descriptor)
  connections[self] = nil
end

-- Closes with a reset, as a client that crashes may.
function Connection:abort()
  assert(socket.setsockopt(self.descriptor, socket.SOL_SOCKET, socket.SO_LINGER, 1, 0))
  self:close()
end

function http.clean_up()
  for connection in pairs(connections) do
    connection:close()
  end
end

return http
