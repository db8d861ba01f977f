-- A batch that is too large for one call. Its chunks gather where nobody sees them, and one last call commits them.
-- From then on it is an agenda, which any process can finish, with other operations running between its steps.
--
--   staged:PROCESS  the chunks so far; `stagers` has the time of the last
--   committed:ID    the chunks of that agenda
--   notes:ID        what its vetting has found
local agenda = require("redis.continuations")
local guard = require("redis.precheck")
local server = require("redis.shard")
local times = require("redis.times")

local staging = {}

-- A process that was only slow begins again.
local ABANDONED_AFTER = "0000000005000000000"

---@param process string
function staging.discard(process)
  server.call("UNLINK", "staged:" .. process)
  server.call("ZREM", "stagers", process)
end

function staging.discard_abandoned()
  local long_ago = times.in_milliseconds(times.before(times.real, ABANDONED_AFTER))
  for _, process in ipairs(server.call("ZRANGEBYSCORE", "stagers", "-inf", long_ago, "LIMIT", 0, 10)) do
    staging.discard(process)
  end
end

---@param batch redis.Batch
---@return integer id Of its agenda.
local function commit(batch)
  local id, context = agenda.register(), agenda.context
  server.call("RENAME", "staged:" .. context.owner, server.prefix .. "committed:" .. id)
  server.call("ZREM", "stagers", context.owner)
  context.incoming, context.parent, context.is_in_step = {}, batch.parent, batch.is_in_step
  require("redis.enqueue").begin({ kind = "batches.begin", batch = batch })
  return id
end

---An operation. A failover may have lost earlier chunks, and then the caller begins again.
---@param request { number: integer, chunk: string?, is_child: boolean?, batch: redis.Batch? }
---@return { is_full: boolean?, is_torn: boolean?, agenda: integer? }
function staging.add(request)
  local process = server.header.process
  local is_full = guard.is_full and not request.is_child
  if request.number == 0 or is_full then
    staging.discard(process)
  end
  local count = server.call("LLEN", "staged:" .. process)
  if request.chunk and count == request.number + 1 then
    -- Only the reply was lost.
    return {}
  elseif is_full or count ~= request.number then
    return { is_full = is_full, is_torn = true }
  elseif request.batch then
    return { agenda = commit(request.batch) }
  end
  server.write("RPUSH", "staged:" .. process, request.chunk)
  server.call("ZADD", "stagers", times.in_milliseconds(times.real), process)
  return {}
end

---@param prefix string Of each name.
---@return table<string, string> notes Of the agenda at hand.
local function open_notes(prefix)
  return setmetatable({}, {
    __index = function(_, name)
      return server.call("HGET", "notes:" .. agenda.context.id, prefix .. name) or nil
    end,
    __newindex = function(_, name, value)
      server.call("HSET", "notes:" .. agenda.context.id, prefix .. name, value)
    end,
  })
end

staging.notes = open_notes("")
---Which puts make a job is decided again as each is written, because the store may have changed since the vetting.
staging.final_notes = open_notes("final ")

local loaded_id, loaded_chunk, loaded_puts

---@param step redis.Step Its `chunk` and `taken` are moved on.
---@return redis.Put?
function staging.take_put(step)
  local id = agenda.context.id
  if loaded_id ~= id or loaded_chunk ~= step.chunk then
    local bytes = server.call("LINDEX", "committed:" .. id, step.chunk)
    loaded_id, loaded_chunk, loaded_puts = id, step.chunk, bytes and cmsgpack.unpack(bytes)
  end
  if not loaded_puts then
    return nil
  end
  step.taken = step.taken + 1
  local put = loaded_puts[step.taken]
  -- Moving on at once saves the next call from reading this chunk again.
  if step.taken >= #loaded_puts then
    step.chunk, step.taken = step.chunk + 1, 0
  end
  return put or staging.take_put(step)
end

---For the batch at hand, once it is written or refused.
function staging.finish()
  local context = agenda.context
  server.call("UNLINK", "committed:" .. context.id, server.prefix .. "notes:" .. context.id)
  context.incoming, context.parent = nil, nil
end

---Keeps the results that a batch has yet to hand to its jobs, for done jobs that are about to be deleted.
---@param places string[]
---@param ids string[]
function staging.save_results(places, ids)
  local names = {}
  for index, id in ipairs(ids) do
    names[index] = "needed " .. id
  end
  for _, context in ipairs(agenda.stored) do
    for index, is_needed in ipairs(context.incoming and server.fetch("notes:" .. context.id, names) or {}) do
      if is_needed then
        local report = server.call("HGET", "reports", places[index]) or ""
        server.write("HSET", "notes:" .. context.id, "result " .. ids[index], report)
      end
    end
  end
end

return staging
