-- The script that moonq runs inside Redis. ARGV[1] is a header that names an operation, and ARGV[2] is its argument.
-- Both are MessagePack, as is the reply. docs/reference/redis.md describes the keys.
local agenda = require("redis.continuations")
local bells = require("redis.notify")
local books = require("redis.counters")
local dispatch = require("redis.dispatch")
local guard = require("redis.precheck")
local mail = require("redis.events")
local processes = require("redis.processes")
local server = require("redis.shard")
local times = require("redis.times")
local upkeep = require("redis.maintenance")

local header = server.header
local reply = { now = times.now, mono = times.steady }

---A query sees all that follows from what its process did before it, and finishes what a dead process has left. One
---that goes through the jobs also sees each large batch whole.
---@param context redis.Context
---@return boolean?
local function must_come_first(context)
  if context.is_exclusive or not header.awaits then
    return context.is_exclusive
  elseif context.order and context.owner == header.process then
    return true
  elseif context.id > reply.barrier then
    return false
  elseif context.incoming then
    return header.awaits == "batches" or agenda.is_abandoned(context)
  end
  return agenda.needs_caller(context)
end

---Without a result, the caller must ask again.
local function operate()
  if guard.is_outdated then
    require("redis.migration").begin()
  end
  if header.awaits then
    local newest = agenda.stored[#agenda.stored]
    reply.barrier = header.barrier or newest and newest.id or 0
  end
  if agenda.finish(must_come_first) and (not header.runs_maintenance or upkeep.run()) then
    reply.result, reply.data = dispatch.call(dispatch.OPERATIONS[header.operation], cmsgpack.unpack(ARGV[2]))
    agenda.work()
    upkeep.trim()
    agenda.work()
  end
  reply.continuation = agenda.close()
  if header.resumes_continuation then
    agenda.help()
  end
end

local refusal = guard.admit()
if refusal then
  return redis.error_reply(refusal)
end

if not processes.enter() then
  return redis.error_reply("ERR a later call has overtaken this one")
end

local succeeded, problem = true, nil
agenda.open()
reply.result = processes.find_receipt()
if not reply.result then
  succeeded, problem = pcall(operate)
  -- Redis keeps what a failed script has written, so the counts must follow even then.
  agenda.close()
  books.close()
  bells.ring_for_work(books.stirred)
end
reply.events, reply.has_more_events = mail.collect()
processes.leave(reply.result, #reply.events)
if not succeeded then
  return redis.error_reply("FAILED " .. tostring(problem))
end

reply.has_new_work = books.has_stirred
reply.needs_maintenance = upkeep.is_behind
reply.has_continuation = agenda.find(agenda.needs_caller) ~= nil
reply.needs_resync = processes.is_doubted()
reply.has_gap = processes.has_gap
reply.has_failure_jobs = server.has("debts:" .. header.process)
return cmsgpack.pack(reply)
