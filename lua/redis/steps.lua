-- The operations of a running job.
local agenda = require("redis.continuations")
local bonds = require("redis.dependencies")
local children = require("redis.children")
local holdings = require("redis.leases")
local server = require("redis.shard")

local attempts = {}

local SPENT = { is_spent = true }

---@param request { place: string }
---@return boolean
local function is_held(request)
  return holdings.holder_of(request.place) == server.header.process
end

---@param request { place: string, read: integer, count: integer }
---@return table
---@return (string|false)[]? reports The next of its inputs.
function attempts.read_inputs(request)
  if not is_held(request) then
    return SPENT
  end
  local reports = {}
  for position = request.offset + 1, request.count do
    reports[#reports + 1] = server.call("HGET", "inputs:" .. request.place, position)
    if server.is_spent() then
      break
    end
  end
  return {}, reports
end

---@param request { place: string, name: string }
---@return table
function attempts.read_step(request)
  return is_held(request) and { value = server.call("HGET", "steps:" .. request.place, request.name) } or SPENT
end

---@param request { place: string, name: string, value: string }
---@return table
function attempts.write_step(request)
  if not is_held(request) then
    return SPENT
  end
  server.write("HSET", "steps:" .. request.place, request.name, request.value)
  bonds.ensure(request.place)
  return {}
end

---It has no result while a batch of the job is still being written.
---@param request { place: string, read: integer }
---@return table?
---@return string[]? items The next of its child records.
function attempts.read_children(request)
  if not is_held(request) then
    return SPENT
  end
  local is_whole = agenda.finish(function(context)
    return context.parent == request.place
  end)
  if is_whole then
    return {}, children.read(request.place, request.offset)
  end
end

---For children that go to another shard. It says whether the job may still make any, and if so keeps the records.
---@param request { place: string, is_in_step: boolean?, records: string[]? }
---@return table
function attempts.record_children(request)
  if not holdings.may_have_children(request.place) then
    return SPENT
  end
  for _, records in ipairs(request.records or {}) do
    bonds.ensure(request.place)
    children.append(request.place, request.is_in_step, records)
  end
  return {}
end

return attempts
