-- The processes that use this shard. Each has one call at a time under way, and the result of its last is kept as a
-- receipt, so that sending a call again never does it twice. A request may be sent again after other calls, so the last
-- one in each slot has a receipt of its own. The hash `processes` has those under "PROCESS SLOT".
local agenda = require("redis.continuations")
local bells = require("redis.notify")
local mail = require("redis.events")
local server = require("redis.shard")
local times = require("redis.times")

local processes = {
  ---Whether the caller has missed a reply, or this shard has lost some of its calls.
  has_gap = false,
}

local FORGOTTEN_AFTER = "0000086400000000000"
-- One for each line of store/redis/state.h.
local SLOTS = 4

local header = server.header
local has_departed = false
local own

---Has the process compare its claims with the shard's before it changes any.
---@param process string
function processes.doubt(process)
  server.call("SADD", "doubted", process)
  if process ~= header.process then
    bells.ring(process, "news")
  end
end

---@return boolean
function processes.is_doubted()
  return server.call("SISMEMBER", "doubted", header.process) == 1
end

---A caller that has not seen its last reply has lost it, or else a failover has taken this shard back in time.
---@return boolean is_latest False if the call is older than the last.
function processes.enter()
  own = server.load("processes", header.process) or { number = 0, delivered = 0 }
  if header.number < own.number then
    return false
  end
  processes.has_gap = header.last_answered ~= own.number
  if processes.has_gap then
    processes.doubt(header.process)
  else
    mail.discard(own.delivered)
  end
  return true
end

---@return table? result If this call has been carried out before.
function processes.find_receipt()
  if not header.request then
    return header.number == own.number and own.receipt or nil
  end
  local receipt = server.load("processes", header.process .. " " .. header.request.slot)
  return receipt and receipt.number == header.request.number and receipt.result or nil
end

function processes.note_settles()
  own.settled = header.number
end

---@return integer? number Of the caller's last call whose settles were written.
function processes.last_settled()
  return own.settled
end

---@param result table?
---@param delivered integer Messages.
function processes.leave(result, delivered)
  if has_departed then
    return
  end
  if header.request and result then
    local receipt = { number = header.request.number, result = result }
    server.save("processes", header.process .. " " .. header.request.slot, receipt)
  end
  own.number, own.delivered = header.number, delivered
  own.receipt = not (header.only_reads or header.request) and result or nil
  server.save("processes", header.process, own)
  server.call("ZADD", "contacts", times.in_milliseconds(times.now), header.process)
end

---@param process string
local function forget(process)
  for _, name in ipairs({ "processes", "workers", "taken" }) do
    server.call("HDEL", name, process)
  end
  for slot = 0, SLOTS - 1 do
    server.call("HDEL", "processes", process .. " " .. slot)
  end
  for _, name in ipairs({ "mail:", "spared:" }) do
    server.call("UNLINK", name .. process)
  end
  require("redis.staging").discard(process)
  server.call("SREM", "doubted", process)
  server.call("ZREM", "contacts", process)
end

function processes.forget_silent()
  local long_ago = times.in_milliseconds(times.before(times.now, FORGOTTEN_AFTER))
  for _, process in ipairs(server.call("ZRANGEBYSCORE", "contacts", "-inf", long_ago, "LIMIT", 0, 10)) do
    if process ~= header.process then
      forget(process)
    end
  end
end

---@return integer
function processes.count_other_workers()
  local count, listed = 0, server.call("HGETALL", "workers")
  for index = 1, #listed, 2 do
    if listed[index] ~= header.process and bells.is_listening(listed[index]) then
      count = count + listed[index + 1]
    end
  end
  return count
end

---The operation of a process that closes. Any job that it still holds is left to its lease.
---@param request { queues: string[], holds_jobs: boolean }
---@return table
function processes.depart(request)
  for _, queue in ipairs(request.queues) do
    bells.set_hungry(queue, false)
    bells.ring_for_work({ [queue] = 1 })
  end
  if not request.holds_jobs and not processes.is_doubted() then
    server.call("HDEL", "holdings", header.process)
    server.call("ZREM", "leases", header.process)
  end
  agenda.abandon()
  forget(header.process)
  has_departed = true
  return {}
end

return processes
