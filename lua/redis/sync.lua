-- A process's news of the jobs that it holds, and its wish for more.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local holdings = require("redis.leases")
local processes = require("redis.processes")
local server = require("redis.shard")

---Settles that are alike. The caller has worked out all that is to be written.
---@class redis.Settles
---@field queue string
---@field state string
---@field is_retry boolean?
---@field is_snooze boolean?
---@field bytes integer The sum of the weights in `members`.
---@field priority string For those that become ready.
---@field deaths integer Likewise.
---@field places string[]
---@field statuses string[]
---@field members string[] For the sorted set of their state.
---@field reports string[] A place and a report in turn.
---@field cleared string[] The places of those whose last error is to go.
---@field follow_ups table[]

---@class redis.Trip
---@field kept string The places of the claims that it does not settle now, joined.
---@field lease string? With this, the lease is renewed.
---@field doubts boolean?
---@field workers integer?
---@field starts { place: string, queue: string, status: string }[]?
---@field progress string[]? A place and its progress in turn.
---@field settles redis.Settles[]?
---@field wish redis.Wish?
---@field window string? For how long the jobs that it claims or confirms may start.
---@field confirms string[]? The queues of the claims that came too late to start.
---@field passes_on string[]? Queues for which it was woken in vain.

local trips = {}

local NONE = {}

---@param start { place: string, queue: string, status: string }
local function note_start(start)
  if server.call("HDEL", "reserved", start.place) == 1 then
    server.call("HSET", "running", start.place, server.header.process)
    server.call("HSET", "status", start.place, start.status)
    books.move(start.queue, "reserved", "running", 1)
  end
end

---@param run redis.Settles
local function let_go(run)
  local reserved = server.call_on_all("HDEL", "reserved", run.places)
  local running = reserved < #run.places and server.call_on_all("HDEL", "running", run.places) or 0
  if run.state == "cancelled" then
    server.call_on_all("SREM", "cancelling", run.places)
  end
  books.move(run.queue, "reserved", run.state, reserved)
  books.move(run.queue, "running", run.state, running)
end

---@param run redis.Settles
local function finish(run)
  server.add_members("finished:" .. run.state, run.members)
  require("redis.retention").add_bytes(run.state, run.bytes)
  if server.has("watchers") then
    require("redis.watchers").post_all(run.places)
  end
  for index, bond in ipairs(server.fetch("bonds", run.places)) do
    local job = bond and require("redis.jobs").load(run.places[index])
    if job then
      require("redis.unblock").release(job, cmsgpack.unpack(bond))
    end
  end
  for _, follow_up in ipairs(run.failure_jobs) do
    require("redis.failure_jobs").follow_up(follow_up)
  end
end

---They get their places at the front back.
---@param run redis.Settles
local function put_back(run)
  local ready, backwards = require("redis.ready"), {}
  for index, place in ipairs(run.places) do
    backwards[#run.places - index + 1] = place
  end
  ready.enter("LPUSH", run.queue, ready.rank_of(run.priority, run.crash_count), backwards)
end

---Whether their ends would be written only for this same call to delete them, with nothing to read them in between.
---@param run redis.Settles
---@return boolean
local function is_not_kept(run)
  local keep = server.header.keep and server.header.keep[run.state]
  if not keep or keep.count > 0 or #run.failure_jobs > 0 or #agenda.stored > 0 then
    return false
  end
  return not server.has("watchers") and not server.has("bonds")
end

---@param run redis.Settles
local function settle(run)
  if is_not_kept(run) then
    let_go(run)
    require("redis.retention").drop(run.state, run.members)
    return
  end
  server.set_fields("status", run.places, run.statuses)
  server.set_pairs("reports", run.reports)
  server.call_on_all("HDEL", "reports", run.cleared)
  for _, place in ipairs(run.is_snooze and run.places or NONE) do
    require("redis.children").forget(place, true)
  end
  if run.state == "ready" then
    put_back(run)
  elseif run.state == "scheduled" then
    server.add_members("scheduled", run.members)
    local totals = books.change(run.queue).totals
    totals.retried = totals.retried + (run.is_retry and #run.places or 0)
  else
    finish(run)
  end
  let_go(run)
end

---@param trip redis.Trip
local function take_news(trip)
  if trip.workers then
    server.call("HSET", "workers", server.header.process, trip.workers)
  end
  for _, start in ipairs(trip.started or NONE) do
    note_start(start)
  end
  server.set_pairs("progress", trip.progress or NONE)
  for _, run in ipairs(trip.acks or NONE) do
    settle(run)
  end
  if trip.acks and #trip.acks > 0 then
    processes.note_settles()
  end
  for _, queue in ipairs(trip.unused_wakeups or NONE) do
    books.stirred[queue] = 1
  end
end

---@param trip redis.Trip
---@return table? cargo Nothing if the call has no time left for it.
local function grant(trip)
  agenda.work()
  if not require("redis.maintenance").prepare_claims() and not trip.claim.is_urgent then
    return nil
  end
  local cargo = require("redis.claim").grant(trip.claim)
  for _, run in ipairs(cargo.groups) do
    trip.leased = trip.leased .. table.concat(run.places)
    require("redis.pauses").open(run.queue, trip.start_window)
  end
  -- It may have met only jobs that were cancelled.
  return (#cargo.groups > 0 or not cargo.is_cut_short or trip.claim.is_urgent) and cargo or nil
end

---An operation. A caller that is doubted only learns of its claims, and then asks again.
---@param trip redis.Trip
---@return table
---@return table? cargo
function trips.make(trip)
  if trip.wants_resync or processes.is_doubted() then
    local believed = trip.leased
    for _, run in ipairs(trip.acks or NONE) do
      believed = believed .. table.concat(run.places)
    end
    local result = holdings.reconcile(believed)
    result.last_settled = processes.last_settled()
    return result
  end
  take_news(trip)
  local cargo = trip.claim and grant(trip)
  if trip.lease then
    holdings.renew(trip.leased, trip.lease)
  end
  local result = { is_applied = true, next_lapse = server.header.runs_maintenance and holdings.next_lapse() or nil }
  result.paused = trip.confirms and require("redis.pauses").confirm(trip.confirms, trip.start_window)
  return result, cargo
end

return trips
