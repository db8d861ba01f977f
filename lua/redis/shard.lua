-- Commands on the keys of one shard, and how much of its time a call has spent on them.

---@class redis.Header
---@field operation string
---@field process string
---@field number integer Rises with each call of the process, and stays the same when one is sent again.
---@field seen integer The number of the last call whose reply the process has had from this shard.
---@field queue string? On Cluster, the one that this shard holds.
---@field now string? A test's clock.
---@field steady string?
---@field keep table<string, redis.Keep>? By state, from a process that has workers.
---@field crashes integer
---@field recovers_until string? Until when it may judge other processes, if it has been connected for long enough.
---@field tidies boolean? Whether what is overdue is to be done first.
---@field only_reads boolean?
---@field is_first boolean? On its connection.
---@field request { slot: integer, number: integer }? Names one that must be done only once, whatever comes between.
---@field awaits "own"|"batches"|nil For a query: which agendas come first. See main.lua.
---@field barrier integer? The newest agenda that it awaits. Without this, that is the newest that there is.
---@field helps boolean? Whether to go on with a stored agenda afterwards.

local server = {
  ---@type redis.Header
  header = cmsgpack.unpack(ARGV[1]),
  -- The names of format 1 have stayed.
  prefix = KEYS[1]:sub(1, -#"format" - 1) .. "1:",
}

-- A unit is a simple command, and takes a microsecond or two.
local BUDGET, LONG_CALL = 1000, 15000
local UNITS_AN_ARGUMENT = 0.2
local UNITS_A_BYTE = 1 / 1024
-- Lua's stack has room for 8,000. This is even, so that no pair is split.
local MOST_ARGUMENTS = 4000
local MOST_ARGUMENTS_FOR_A_LIST, LONG_VALUE = 32, ("."):rep(1025)

local prefix, run = server.prefix, redis.pcall
local spent = 0

---@param units number
function server.spend(units)
  spent = spent + units
end

---@return boolean
function server.is_spent()
  return spent >= BUDGET
end

---Even work that is to be done in one call should put off what it can.
---@return boolean
function server.is_overspent()
  return spent >= LONG_CALL
end

---@param command string
---@param name string The key, without the shard's prefix.
---@return any
function server.call(command, name, ...)
  local reply = run(command, prefix .. name, ...)
  local kind = type(reply)
  if kind == "table" and reply.err then
    error(("%s on the key %s%s: %s"):format(command, prefix, name, reply.err), 0)
  end
  spent = spent + 1 + (kind == "string" and #reply * UNITS_A_BYTE or 0)
  return reply
end

---Like call, for a command that writes something of any size.
---@param command string
---@param name string
---@param ... string|number The last is that value.
---@return any
function server.write(command, name, ...)
  spent = spent + #select(-1, ...) * UNITS_A_BYTE
  return server.call(command, name, ...)
end

---Runs a command that takes any number of arguments, unless there are none.
---@param command string
---@param name string
---@param arguments any[]
---@return integer sum Of the replies.
function server.call_on_all(command, name, arguments)
  local sum = 0
  for first = 1, #arguments, MOST_ARGUMENTS do
    sum = sum + server.call(command, name, unpack(arguments, first, math.min(first + MOST_ARGUMENTS - 1, #arguments)))
  end
  spent = spent + #arguments * UNITS_AN_ARGUMENT
  return sum
end

---@param name string
---@return boolean
function server.has(name)
  return server.call("EXISTS", name) == 1
end

---The values of a hash, each false or nil where there is none.
---@param name string
---@param fields string[]
---@return (string|false)[]
function server.fetch(name, fields)
  if #fields == 0 or not server.has(name) then
    return {}
  end
  spent = spent + #fields * UNITS_AN_ARGUMENT
  return server.call("HMGET", name, unpack(fields))
end

---@param name string
---@param fields string[]
function server.delete_fields(name, fields)
  if #fields > 0 and server.has(name) then
    server.call_on_all("HDEL", name, fields)
  end
end

---Interleaves fields with their values, which are a list or one string for all.
---@param fields string[]
---@param values string[]|string
---@return string[]
local function pair_up(fields, values)
  local arguments = {}
  local same = type(values) == "string" and values
  for index = 1, #fields do
    arguments[2 * index - 1] = fields[index]
    arguments[2 * index] = same or values[index]
  end
  return arguments
end

---Redis keeps a hash of up to 512 short fields as a list, in which a batch takes quadratic time. One long value turns
---it into a table for as long as it exists.
---@param name string
---@param arguments string[] A field and its value in turn.
function server.set_pairs(name, arguments)
  local is_large = #arguments > MOST_ARGUMENTS_FOR_A_LIST
  if is_large then
    server.call("HSET", name, "", LONG_VALUE)
  end
  server.call_on_all("HSET", name, arguments)
  if is_large then
    server.call("HDEL", name, "")
  end
end

---@param name string
---@param fields string[]
---@param values string[]|string
function server.set_fields(name, fields, values)
  server.set_pairs(name, pair_up(fields, values))
end

---Adds to a sorted set that is in the order of its members' bytes. A score could not hold nanoseconds.
---@param name string
---@param members string[]
function server.add_members(name, members)
  local arguments = {}
  for index = 1, #members do
    arguments[2 * index - 1] = "0"
    arguments[2 * index] = members[index]
  end
  server.call_on_all("ZADD", name, arguments)
end

---@param name string
---@param field string
---@return table?
function server.load(name, field)
  local bytes = server.call("HGET", name, field)
  return bytes and cmsgpack.unpack(bytes) or nil
end

---@param name string
---@param field string
---@param value table
function server.save(name, field, value)
  server.write("HSET", name, field, cmsgpack.pack(value))
end

---A name that counts only within its queue. The length keeps any two apart.
---@param queue string
---@param name string
---@return string
function server.scope(queue, name)
  return #queue .. ":" .. queue .. ":" .. name
end

return server
