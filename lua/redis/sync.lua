-- The one round trip of a worker process. It reports the jobs that have started and their progress, acknowledges the
-- attempts that have ended, claims more jobs, and renews the lease.
local continuations = require("redis.continuations")
local counters = require("redis.counters")
local keys = require("redis.keys")
local leases = require("redis.leases")
local maintenance = require("redis.maintenance")
local processes = require("redis.processes")
local shard = require("redis.shard")

---@class redis.Sync
---@field leased string The places of the caller's claims, joined, without those in `acks`.
---@field lease string? The duration for which to renew the lease. Nil leaves the lease as it is.
---@field wants_resync boolean? A call has failed, so the caller is unsure of its claims.
---@field workers integer? How many the caller has.
---@field started { place: string, queue: string, status: string }[]? Prefetched jobs that have started since.
---@field progress string[]? Places alternating with their progress.
---@field acks redis.AckGroup[]?
---@field claim redis.ClaimRequest?
---@field start_window string? How long the jobs that are claimed or confirmed now may take to start. See pauses.lua.
---@field confirms string[]? The queues of claims that reached the caller too late to start.
---@field unused_wakeups string[]? The queues for which the caller was woken but will not claim.

---Stored. It has the first three fields, or after a resync the others.
---@class redis.SyncResult
---@field is_applied boolean?
---@field next_lapse string? When the first lease of another process expires.
---@field paused table<string, boolean>? For each of `confirms`, whether its claims must not start.
---@field lost string[]? The places of the claims that the caller no longer has.
---@field cancelled string[]? Of those that it must cancel.
---@field superseded string[]? Of those that have a successor. See unique.lua.
---@field last_settled integer? The number of the caller's last call whose acks were written.

local sync = {}

local NONE = {}

---@param start { place: string, queue: string, status: string }
local function record_start(start)
  if shard.call("HDEL", keys.PREFETCHED, start.place) == 1 then
    shard.call("HSET", keys.RUNNING, start.place, shard.header.process)
    shard.call("HSET", keys.STATUS, start.place, start.status)
    counters.move(start.queue, counters.PREFETCHED, "running", 1)
  end
end

---@param request redis.Sync
local function apply_updates(request)
  if request.workers then
    shard.call("HSET", keys.WORKERS, shard.header.process, request.workers)
  end
  for _, start in ipairs(request.started or NONE) do
    record_start(start)
  end
  shard.set_pairs(keys.PROGRESS, request.progress or NONE)
  for _, group in ipairs(request.acks or NONE) do
    require("redis.ack").apply(group)
  end
  if request.acks and #request.acks > 0 then
    processes.record_acks_written()
  end
  for _, queue in ipairs(request.unused_wakeups or NONE) do
    counters.wakeups[queue] = 1
  end
end

---Jobs that are being recovered or unblocked should be claimed first, so that work comes before the claim.
---@param request redis.Sync The new claims are added to its `leased`.
---@return redis.ClaimReply? reply Nil if the caller should ask again.
local function claim_jobs(request)
  continuations.run()
  if not maintenance.prepare_claims() and not request.claim.is_urgent then
    return nil
  end
  local reply = require("redis.claim").run(request.claim)
  for _, group in ipairs(reply.groups) do
    request.leased = request.leased .. table.concat(group.places)
    require("redis.pauses").open_start_window(group.queue, request.start_window)
  end
  local has_only_skipped_cancelled_jobs = #reply.groups == 0 and reply.is_cut_short
  return (not has_only_skipped_cancelled_jobs or request.claim.is_urgent) and reply or nil
end

---@param request redis.Sync
---@return redis.SyncResult
local function resync(request)
  local known = request.leased
  for _, group in ipairs(request.acks or NONE) do
    known = known .. table.concat(group.places)
  end
  local result = require("redis.recovery").resync(known)
  result.last_settled = processes.last_call_with_acks()
  return result
end

---The operation "sync". If the caller must resync, nothing else is done, and the caller then sends the rest again.
---@param request redis.Sync
---@return redis.SyncResult
---@return redis.ClaimReply?
function sync.run(request)
  if request.wants_resync or processes.needs_resync() then
    return resync(request)
  end
  apply_updates(request)
  local claimed = request.claim and claim_jobs(request)
  if request.lease then
    leases.renew(request.leased, request.lease)
  end
  local result = { is_applied = true, next_lapse = shard.header.runs_maintenance and leases.next_expiry() or nil }
  result.paused = request.confirms and require("redis.pauses").confirm_claims(request.confirms, request.start_window)
  return result, claimed
end

return sync
