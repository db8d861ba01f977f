-- Messages for a process: jobs that have ended, and what has become of its puts. They stay until the process shows that
-- it has had them, so a lost reply loses none.
local bells = require("redis.notify")
local server = require("redis.shard")

local mail = {}

local MOST_MESSAGES, MOST_BYTES = 500, 2 ^ 20

local own = server.header.process
local is_known = { [own] = true }

---@param process string
---@param message string MessagePack.
function mail.send(process, message)
  if is_known[process] == nil then
    is_known[process] = server.call("HEXISTS", "processes", process) == 1
  end
  if is_known[process] and server.write("RPUSH", "mail:" .. process, message) and process ~= own then
    bells.ring(process, "news")
  end
end

---@param count integer
function mail.discard(count)
  if count > 0 then
    server.call("LTRIM", "mail:" .. own, count, -1)
  end
end

---@return string[] messages
---@return boolean has_more
function mail.collect()
  local messages, bytes = {}, 0
  while #messages < MOST_MESSAGES and bytes < MOST_BYTES do
    local message = server.call("LINDEX", "mail:" .. own, #messages)
    if not message then
      return messages, false
    end
    messages[#messages + 1] = message
    bytes = bytes + #message
  end
  return messages, true
end

return mail
