-- RocketMQ's older protocol, as far as fixtures need it: gRPC can create neither a topic nor a group.
local json = require("dkjson")
local sockets = require("spec.support.sockets")
local unistd = require("posix.unistd")

local REQUEST_CODES = {
  send = 10,
  get_offset = 14,
  set_offset = 15,
  create_topic = 17,
  configure = 25,
  get_max_offset = 30,
  get_route = 105,
  create_group = 200,
  create_user = 3001,
}

local remoting = {}

local function encode_length(length)
  return string.char(bit.rshift(length, 24), bit.rshift(length, 16) % 256, bit.rshift(length, 8) % 256, length % 256)
end

local function read_exactly(descriptor, size)
  local text = ""
  while #text < size do
    local more = unistd.read(descriptor, size - #text)
    assert(more and more ~= "", "the server has closed the connection")
    text = text .. more
  end
  return text
end

local function read_length(descriptor)
  local first, second, third, fourth = read_exactly(descriptor, 4):byte(1, 4)
  return ((first * 256 + second) * 256 + third) * 256 + fourth
end

-- The top byte of the header's length names its format, and is zero for JSON.
local function write_request(descriptor, name, fields, body)
  local texts = {}
  for key, value in pairs(fields) do
    texts[key] = tostring(value)
  end
  local code = assert(REQUEST_CODES[name], name)
  local header = json.encode({ code = code, language = "OTHER", extFields = next(texts) and texts })
  local rest = encode_length(#header) .. header .. (body or "")
  assert(unistd.write(descriptor, encode_length(#rest) .. rest))
end

local function read_reply(descriptor)
  local frame_size = read_length(descriptor)
  local header_size = read_length(descriptor)
  local header = assert(json.decode(read_exactly(descriptor, header_size)))
  local body = read_exactly(descriptor, frame_size - 4 - header_size)
  if header.code ~= 0 then
    return nil, ("code %d: %s"):format(header.code, header.remark)
  end
  return { fields = header.extFields, body = body }
end

-- Gives { fields, body }, or nothing and a message. The reply's body stays text, since it is not always valid JSON.
function remoting.try(port, name, fields, body)
  local descriptor = sockets.connect(port)
  if not descriptor then
    return nil, "the server is down"
  end
  write_request(descriptor, name, fields, body)
  local reply, message = read_reply(descriptor)
  unistd.close(descriptor)
  return reply, message
end

function remoting.call(port, name, fields, body)
  local reply, message = remoting.try(port, name, fields, body)
  return reply or error(name .. ": " .. message, 2)
end

return remoting
