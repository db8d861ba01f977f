-- on_failure jobs that are owed. Only a process can make the one for a job that the script has failed, and on Cluster
-- only a process can carry one to another queue. A debt is stored with the failure, for the process that has caused it,
-- because another may have other policies. Only if that has gone silent does a worker take it over.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local server = require("redis.shard")
local times = require("redis.times")

local debts = {}

local ABANDONED_AFTER = "0000000020000000000"
local own = "debts:" .. server.header.process

local MOST_AT_ONCE = 200

---@param debt { failed: redis.Record?, queue: string?, put: string? }
function debts.incur(debt)
  server.save("debts:" .. agenda.context.owner, ("%d"):format(books.next_serial()), debt)
  server.call("SADD", "debtors", agenda.context.owner)
end

function debts.adopt()
  local long_ago = tonumber(times.in_milliseconds(times.before(times.now, ABANDONED_AFTER)))
  for _, debtor in ipairs(server.call("SMEMBERS", "debtors")) do
    local name = "debts:" .. debtor
    if tonumber(server.call("ZSCORE", "contacts", debtor) or 0) < long_ago and not server.has(own) then
      server.call("SREM", "debtors", debtor)
      if server.has(name) then
        server.call("RENAME", name, server.prefix .. own)
        server.call("SADD", "debtors", server.header.process)
      end
    end
  end
end

---@param follow_up { queue: string, put: string } `put` is a packed redis.Put.
function debts.follow_up(follow_up)
  if server.header.queue and server.header.queue ~= follow_up.queue then
    debts.incur({ queue = follow_up.queue, put = follow_up.put })
  else
    require("redis.insert").insert(cmsgpack.unpack(follow_up.put), nil)
  end
end

---An operation, which gives some of them as a key and a debt in turn.
---@return table
---@return string[]
function debts.list()
  local listed = {}
  for _, key in ipairs(server.call("HRANDFIELD", own, MOST_AT_ONCE)) do
    if #listed == 0 or not server.is_spent() then
      listed[#listed + 1] = key
      listed[#listed + 1] = server.call("HGET", own, key)
    end
  end
  return {}, listed
end

---An operation. A debt that another process has taken over meanwhile makes no second job.
---@param repayments { key: string, follow_up: table? }[]
---@return table
function debts.repay(repayments)
  for _, repayment in ipairs(repayments) do
    if server.call("HDEL", own, repayment.key) == 1 and repayment.failure_job then
      debts.follow_up(repayment.failure_job)
    end
  end
  if not server.has(own) then
    server.call("SREM", "debtors", server.header.process)
  end
  return {}
end

---An operation, which takes a job that another shard owes to this one.
---@param put redis.Put
---@return table
function debts.receive(put)
  local jobs = require("redis.jobs")
  if server.call("HEXISTS", "ids", put.body:sub(1, jobs.ID_SIZE)) == 0 then
    require("redis.insert").insert(put, nil)
  end
  return {}
end

return debts
