-- A job has a bond if anything but its own parts must be seen to when it ends or is deleted. These are its keys:
--
--   awaited:PLACE     position in its `after` -> "PLACE ID" without the space, of each dependency that is not done
--   inputs:PLACE      position -> the report of each that is
--   dependants:PLACE  "PLACE POSITION" without the space, of each job that awaits it
--   steps:PLACE       name -> value
--
-- children.lua has two more.
local agenda = require("redis.continuations")
local children = require("redis.children")
local server = require("redis.shard")

---It is empty for a job that only has steps, children or dependants.
---@class redis.Bond
---@field due string? When it was first due.
---@field after integer? How many jobs it follows.
---@field key string?
---@field unique string?
---@field unique_for string?
---@field replaces boolean?
---@field predecessor redis.Holder? See replacing.lua.

local bonds = {}

local prefix = server.prefix

---@param place string
---@return redis.Bond?
function bonds.load(place)
  return server.load("bonds", place)
end

---@param place string
function bonds.ensure(place)
  server.call("HSETNX", "bonds", place, cmsgpack.pack({}))
end

---Deletes what only a job that may yet run needs.
---@param place string
function bonds.clear(place)
  server.call("UNLINK", "awaited:" .. place, prefix .. "inputs:" .. place, prefix .. "steps:" .. place)
  children.forget(place)
end

---Dependants that have yet to hear of the job's end still do so. Its result waits for them in `deleted_results`.
---@param place string
---@param id string
---@param state string
function bonds.delete(place, id, state)
  bonds.clear(place)
  server.call("HDEL", "bonds", place)
  if not server.has("dependants:" .. place) then
    return
  elseif state == "done" then
    server.write("HSET", "deleted_results", place, server.call("HGET", "reports", place) or "")
  end
  agenda.add_last({ kind = "ties.tell_dependant", place = place, id = id, state = state, told = 0, is_deleted = true })
end

return bonds
