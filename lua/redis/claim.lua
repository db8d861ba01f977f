-- Whose turn it is.
local bells = require("redis.notify")
local books = require("redis.counters")
local grants = require("redis.grants")
local jobs = require("redis.jobs")
local ready = require("redis.ready")
local scheduled = require("redis.scheduled")
local server = require("redis.shard")
local times = require("redis.times")

---A queue that the caller serves.
---@class redis.Served
---@field name string
---@field weight integer
---@field credit integer See core/share.h.
---@field concurrency integer?
---@field rate integer?
---@field period string
---@field allowance integer The starts that its jobs and limits leave.
---@field allotted integer

---@class redis.Wish
---@field queues redis.Served[]
---@field starts integer
---@field prefetch integer
---@field idle integer Workers. On Cluster, other shards may have jobs for some of them.
---@field takes_suspect boolean A process runs one at a time.
---@field holds_jobs boolean
---@field is_urgent boolean? The caller can wait no longer for what should come first.

local claims = {}

-- A queue's share comes in one piece, which is kept small so that queues still take turns among prefetched jobs.
local ALLOTTED_AT_ONCE = 64

---@param served redis.Served
---@param wish redis.Wish
---@return string? next_start If it is held back for a time.
local function set_allowance(served, wish)
  local lane = books.read(served.name)
  local allowance = lane.is_paused and 0 or lane.jobs.ready - (wish.accepts_candidate and 0 or lane.suspects)
  local next_start
  if served.concurrency then
    allowance = math.min(allowance, served.concurrency - lane.jobs.running - lane.jobs.reserved)
  end
  if allowance > 0 and lane.barred_until and lane.barred_until > times.steady then
    allowance, next_start = 0, lane.barred_until
  elseif allowance > 0 and served.rate then
    local by_rate
    by_rate, next_start = require("redis.rate_limits").allowance(served.name, served.rate, served.period)
    allowance = math.min(allowance, by_rate)
  end
  served.allowance = math.max(allowance, 0)
  return next_start
end

---@param wish redis.Wish
---@return string next_start
local function set_allowances(wish)
  local next_start = times.NEVER
  for _, served in ipairs(wish.queues) do
    next_start = times.earlier(next_start, set_allowance(served, wish) or times.NEVER)
  end
  return next_start
end

---@param served redis.Served
---@param rank string
---@param most integer
---@param starts boolean
---@return integer count
local function take(served, rank, most, starts)
  local count = grants.take(served.name, rank, most, starts)
  served.allowance = served.allowance - count
  if served.rate and count > 0 then
    require("redis.rate_limits").count_starts(served.name, count)
  end
  return count
end

---A suspect is never prefetched, so while one waits for a free worker, nothing else may be. One that the next death
---would fail runs alone, because that death must be its own doing.
---@param wish redis.Wish
---@param cargo table
local function grant_suspect(wish, cargo)
  for _, served in ipairs(wish.queues) do
    if served.allowance > 0 and books.read(served.name).suspects > 0 then
      local place = server.call("LINDEX", ready.list_of(served.name, ready.SUSPECTS), 0)
      local deaths = jobs.parse_status({}, place and server.call("HGET", "status", place)).deaths
      cargo.candidate_runs_alone = deaths + 1 == server.header.crash_limit
      cargo.candidate_waits = wish.starts == 0 or cargo.candidate_runs_alone and wish.holds_jobs
      cargo.has_candidate = not cargo.candidate_waits and take(served, ready.SUSPECTS, 1, true) == 1
      wish.accepts_candidate = not cargo.has_candidate
      return
    end
  end
end

---Smooth weighted round robin, as in core/share.h.
---@param busy redis.Served[]
---@param count integer
local function allot(busy, count)
  for _ = 1, count do
    local leader, total_weight = nil, 0
    for _, served in ipairs(busy) do
      if served.allotted < served.allowance then
        served.credit, total_weight = served.credit + served.weight, total_weight + served.weight
        leader = leader and leader.credit >= served.credit and leader or served
      end
    end
    if not leader then
      return
    end
    leader.credit, leader.allotted = leader.credit - total_weight, leader.allotted + 1
  end
end

---@param starts boolean
---@return boolean
local function may_go_on(starts)
  return not grants.is_exhausted and (starts or not grants.ends_prefetching)
end

---@param served redis.Served
---@param starts boolean
local function grant_allotted(served, starts)
  while served.allotted > 0 and may_go_on(starts) do
    local rank = ready.first_rank(served.name)
    if not rank then
      -- Only suspects are left, or else another program has deleted the jobs.
      local lane = books.change(served.name)
      lane.jobs.ready, served.allowance = lane.suspects, 0
      return
    end
    served.allotted = served.allotted - take(served, rank, served.allotted, starts)
  end
end

---A limited queue is never prefetched from. While it has a job that could start, prefetching from the others would
---take its share of the workers.
---@param wish redis.Wish
---@param starts boolean
---@return redis.Served[]
local function find_busy(wish, starts)
  local busy = {}
  for _, served in ipairs(wish.queues) do
    served.allotted = 0
    if served.allowance > 0 and not starts and (served.concurrency or served.rate) then
      return {}
    end
    busy[#busy + 1] = served.allowance > 0 and served or nil
  end
  return busy
end

---@param wish redis.Wish
---@param total integer For the whole call.
---@param starts boolean
local function grant_up_to(wish, total, starts)
  local busy = find_busy(wish, starts)
  while grants.count < total and #busy > 0 and may_go_on(starts) do
    if #busy == 1 then
      busy[1].allotted = math.min(total - grants.count, busy[1].allowance)
    else
      allot(busy, math.min(total - grants.count, ALLOTTED_AT_ONCE))
    end
    for _, served in ipairs(busy) do
      grant_allotted(served, starts)
    end
    busy = find_busy(wish, starts)
  end
end

---A hungry caller has seen to all that there is. Any other passes on what it leaves, and the watch for what comes due.
---@param wish redis.Wish
---@param is_hungry boolean
local function hand_over(wish, is_hungry)
  for _, served in ipairs(wish.queues) do
    local lane = books.read(served.name)
    local was_hungry = bells.set_hungry(served.name, is_hungry)
    if is_hungry then
      books.stirred[served.name] = nil
    elseif served.allowance > 0 or was_hungry and lane.jobs.ready + lane.jobs.scheduled > 0 then
      books.stirred[served.name] = math.max(served.allowance, 1)
    end
    ready.sweep_if_idle(lane)
  end
  books.has_stirred = false
end

---@param wish redis.Wish
---@return table cargo
function claims.grant(wish)
  local cargo = { groups = grants.runs, queues = {} }
  set_allowances(wish)
  if wish.accepts_candidate then
    grant_suspect(wish, cargo)
  end
  local is_held_back = cargo.candidate_waits or cargo.candidate_runs_alone
  if not is_held_back then
    grant_up_to(wish, wish.starts, true)
    grant_up_to(wish, grants.count >= wish.starts and wish.starts + wish.prefetch or 0, false)
  end
  cargo.is_cut_short = grants.is_exhausted
  cargo.next_start, cargo.next_due = set_allowances(wish), scheduled.next_due()
  local allowance = 0
  for index, served in ipairs(wish.queues) do
    cargo.queues[index] = { served.allowance, served.credit }
    allowance = allowance + served.allowance
  end
  hand_over(wish, grants.count < wish.idle and allowance == 0)
  return cargo
end

return claims
