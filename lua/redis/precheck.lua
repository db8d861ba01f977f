-- What is checked before a call writes anything.
local server = require("redis.shard")

local guard = {
  ---Whether the server is at its maxmemory.
  is_full = false,
  ---Whether this call has found format 1, and must begin the migration.
  is_outdated = false,
}

local FORMAT, OLD_FORMAT = "2", "1"

local TYPES = {
  hash = "jobs ids status bulk reports progress watchers bonds reserved running holdings queues counters page_sizes "
    .. "holders remembered schedules processes workers taken agendas successors deleted_results",
  zset = "pages blocked scheduled finished:done finished:failed finished:cancelled lingering leases contacts stagers",
  set = "cancelling doubted debtors directory",
  list = "agenda",
}

---@return string? refusal
local function check_types()
  for wanted, names in pairs(TYPES) do
    for name in names:gmatch("%S+") do
      local found = server.call("TYPE", name).ok
      if found ~= "none" and found ~= wanted then
        return ("UNFIT the key %s%s holds a %s, and not moonq's %s"):format(server.prefix, name, found, wanted)
      end
    end
  end
end

---An ACL grants no channel unless it says so.
---@return string? refusal
local function check_channels()
  local reply = redis.pcall(server.header.queue and "SPUBLISH" or "PUBLISH", server.prefix .. "bell:nobody", "")
  local refusal = "UNFIT its user may not publish, so no worker would wake; allow that, and the channels &%s*"
  return type(reply) == "table" and refusal:format(server.prefix:match("^[^{]*")) or nil
end

---@return string? refusal
local function check_format()
  local format = redis.pcall("GET", KEYS[1])
  if type(format) == "table" and not format.err:find("^WRONGTYPE") then
    return format.err
  elseif type(format) == "table" or format and not format:find("^%d+$") then
    return ("UNFIT the key %s does not hold moonq's format version"):format(KEYS[1])
  elseif format and format ~= FORMAT and format ~= OLD_FORMAT then
    return ("UNFIT the jobs are in format %s, which needs a newer moonq; this one reads %s"):format(format, FORMAT)
  end
  guard.is_outdated = format == OLD_FORMAT
end

---A full server refuses only a script's first write, and only if that could take memory. So one such write tells
---whether it is full, and then one that could not opens the way, because a queue must still drain.
---@return string? refusal
local function open_for_writing()
  local reply = redis.pcall("SETNX", KEYS[1], FORMAT)
  guard.is_full = type(reply) == "table" and reply.err:find("^OOM") ~= nil
  if guard.is_full then
    reply = redis.pcall("DEL", KEYS[2])
  end
  if type(reply) == "table" then
    return reply.err
  end
  -- The documented ACL has no SET.
  if guard.is_outdated then
    redis.call("DEL", KEYS[1])
  end
  if guard.is_outdated or guard.is_full then
    redis.call("SETNX", KEYS[1], FORMAT)
  end
end

---@return string? refusal An error for Redis to send.
function guard.admit()
  return check_format() or server.header.is_new_connection and (check_types() or check_channels()) or open_for_writing()
end

return guard
