-- What an operation has set in motion, such as a cascade of failures, as a list of small steps. The steps that do not
-- fit into the call are stored as an agenda of their own, which later calls go on with. So Redis is never held for
-- long, and other operations run in between: a step must check that what it was made for is still so.
--
--   agendas    ID -> its context
--   agenda:ID  its steps
local dispatch = require("redis.dispatch")
local server = require("redis.shard")
local times = require("redis.times")

---@class redis.Step
---@field kind string The function that takes it, as in "ties.unblock". These names are part of the stored format.
---@field [string] any

---@class redis.Context
---@field id integer? Once it is stored. A later one has a higher id.
---@field owner string The process whose operation it is.
---@field attended string? When the owner last worked on it, by the server's own clock.
---@field is_exclusive boolean? It is from format 1, whose steps expect nothing else to run until they are done.
---@field order redis.Order? The one that it carries out.
---@field barred table<string, boolean>? The queues that start nothing meanwhile.
---@field incoming table<string, { ready: integer, blocked: integer }>? For a staged batch: jobs still to be written.
---@field is_writing boolean? That batch can no longer be refused.
---@field parent string? The place of the job that has enqueued it.
---@field is_in_step boolean?
---@field is_forgotten boolean? The parent has lost its child records since, and takes no more.

local own = server.header.process

local agenda = {
  ---That of the steps at hand.
  ---@type redis.Context
  context = { owner = own },
  ---Oldest first.
  ---@type redis.Context[]
  stored = {},
}

local ABANDONED_AFTER = "0000000001000000000"

-- The steps at hand are `front` backwards, then `stored_count` in Redis, then `back`.
local front, stored_count, back, next_of_back = {}, 0, {}, 1

function agenda.open()
  for index, bytes in ipairs(server.call("HVALS", "agendas")) do
    agenda.stored[index] = cmsgpack.unpack(bytes)
  end
  table.sort(agenda.stored, function(one, other)
    return one.id < other.id
  end)
end

-- The steps at hand.

---@return boolean
function agenda.is_empty()
  return #front == 0 and stored_count == 0 and not back[next_of_back]
end

---@param step redis.Step
function agenda.add_first(step)
  front[#front + 1] = step
end

---@param step redis.Step
function agenda.add_last(step)
  back[#back + 1] = step
end

---@return redis.Step
local function take()
  if #front > 0 then
    return table.remove(front)
  elseif stored_count > 0 then
    stored_count = stored_count - 1
    local step = cmsgpack.unpack(server.call("LPOP", "agenda:" .. agenda.context.id))
    return agenda.context.is_exclusive and require("redis.migration").convert(step) or step
  end
  next_of_back = next_of_back + 1
  return back[next_of_back - 1]
end

local function take_step()
  local step = take()
  server.spend(1)
  dispatch.call(dispatch.KINDS[step.kind], step)
end

---@return boolean is_empty
function agenda.work()
  while not agenda.is_empty() and not server.is_spent() do
    take_step()
  end
  return agenda.is_empty()
end

---Takes a step, and all that it adds at the front, in this call whatever that costs.
---@param step redis.Step
function agenda.run_now(step)
  local waiting = #front
  agenda.add_first(step)
  while #front > waiting do
    take_step()
  end
end

-- Storing them.

---@return integer id Of the context at hand, which counts as stored from now on.
function agenda.register()
  local context = agenda.context
  if not context.id then
    context.id = server.call("HINCRBY", "counters", "agendas", 1)
    agenda.stored[#agenda.stored + 1] = context
  end
  return context.id
end

---@param context redis.Context
function agenda.save(context)
  server.save("agendas", ("%d"):format(context.id), context)
end

---@param command string
---@param steps redis.Step[]
---@param first integer
local function store(command, steps, first)
  local packed = {}
  for index = first, #steps do
    packed[#packed + 1] = cmsgpack.pack(steps[index])
  end
  server.call_on_all(command, "agenda:" .. agenda.register(), packed)
end

---@param context redis.Context
local function delete(context)
  server.call("HDEL", "agendas", context.id)
  for index, other in ipairs(agenda.stored) do
    if other == context then
      table.remove(agenda.stored, index)
    end
  end
end

---Stores what is left of the steps at hand, and begins an empty list.
---@return integer? id If any were left.
function agenda.close()
  local context, is_empty = agenda.context, agenda.is_empty()
  if not is_empty then
    store("LPUSH", front, 1)
    store("RPUSH", back, next_of_back)
    context.attended = context.owner == own and times.real or context.attended
    agenda.save(context)
  elseif context.id then
    delete(context)
  end
  agenda.context, front, stored_count, back, next_of_back = { owner = own }, {}, 0, {}, 1
  return not is_empty and context.id or nil
end

-- Going on with stored agendas. No steps may be at hand.

---@param context redis.Context
function agenda.reopen(context)
  agenda.context, stored_count = context, server.call("LLEN", "agenda:" .. context.id)
end

---@param context redis.Context
---@return boolean is_done
local function resume(context)
  agenda.reopen(context)
  if context.barred then
    require("redis.commands").bar(context.barred)
  end
  agenda.work()
  return agenda.close() == nil
end

---@param test fun(context: redis.Context): boolean?
---@return redis.Context? oldest
function agenda.find(test)
  for _, context in ipairs(agenda.stored) do
    if test(context) then
      return context
    end
  end
end

---Works on those that pass the test, oldest first.
---@param test fun(context: redis.Context): boolean?
---@return boolean are_done
function agenda.finish(test)
  local context = agenda.find(test)
  while context and resume(context) do
    context = agenda.find(test)
  end
  return context == nil
end

---@param context redis.Context
---@return boolean
function agenda.is_abandoned(context)
  local attended = context.attended or times.ZERO
  return attended < times.before(times.real, ABANDONED_AFTER) or attended > times.real
end

---@param context redis.Context
---@return boolean
function agenda.needs_caller(context)
  return context.owner == own or agenda.is_abandoned(context)
end

---Works on one of those that need the caller. They take turns, so that a short one does not wait for a long one.
function agenda.help()
  local needy = {}
  for _, context in ipairs(agenda.stored) do
    needy[#needy + 1] = agenda.needs_caller(context) and context or nil
  end
  if #needy > 0 then
    resume(needy[server.call("HINCRBY", "counters", "turns", 1) % #needy + 1])
  end
end

---Leaves the caller's agendas to others.
function agenda.abandon()
  for _, context in ipairs(agenda.stored) do
    if context.owner == own then
      context.attended = nil
      agenda.save(context)
    end
  end
end

---An operation, which has a result once that agenda is done.
---@param id integer
---@return table?
function agenda.await(id)
  local is_done = agenda.finish(function(context)
    return context.id == id
  end)
  return is_done and {} or nil
end

return agenda
