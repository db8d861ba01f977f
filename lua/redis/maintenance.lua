-- What no operation asks for, and only time brings about.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local server = require("redis.shard")
local times = require("redis.times")

local upkeep = {
  ---Whether this call has had to leave some of it.
  is_behind = false,
}

-- Trimming keeps up with the jobs that a call has finished, and gains this many on any backlog.
local TRIMMED_AHEAD = 100

local trimmed = 0

---A client trims nothing, because its configuration may say nothing of `keep`.
function upkeep.trim()
  for state, keep in pairs(server.header.keep or {}) do
    local count, has_more = require("redis.retention").trim(state, keep, books.finished + TRIMMED_AHEAD - trimmed)
    trimmed = trimmed + count
    upkeep.is_behind = upkeep.is_behind or has_more
  end
end

---Recovers jobs, and readies those that are due.
---@return boolean is_done Whether no recovery is left, nor anything that it has set in motion.
function upkeep.prepare_claims()
  local may_judge = times.steady < (server.header.recovers_until or times.ZERO)
  local has_lapsed = may_judge and require("redis.leases").recover_lapsed()
  local is_done = agenda.work() and not has_lapsed
  upkeep.is_behind = require("redis.scheduled").promote() or has_lapsed or upkeep.is_behind
  if server.has("lingering") then
    upkeep.is_behind = require("redis.unique").expire() or upkeep.is_behind
  end
  if server.has("idempotency") then
    upkeep.is_behind = require("redis.idempotency").trim() or upkeep.is_behind
  end
  return is_done
end

---@return boolean is_done Whether an operation may follow in this call.
function upkeep.run()
  if not upkeep.prepare_claims() then
    return false
  end
  require("redis.processes").forget_silent()
  if server.has("stagers") then
    require("redis.staging").discard_abandoned()
  end
  if server.header.keep and server.has("debtors") then
    require("redis.failure_jobs").adopt()
  end
  upkeep.trim()
  return agenda.work()
end

return upkeep
