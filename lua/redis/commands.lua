-- Cancelling, retrying, purging and pausing. A filter is worked through in order of arrival, a call at a time. So the
-- children that a job makes before its cancel come later, and are cancelled too.
local agenda = require("redis.continuations")
local bonds = require("redis.dependencies")
local books = require("redis.counters")
local endings = require("redis.finish")
local finished = require("redis.retention")
local holders = require("redis.unique")
local holdings = require("redis.leases")
local jobs = require("redis.jobs")
local processes = require("redis.processes")
local scheduled = require("redis.scheduled")
local search = require("redis.list")
local server = require("redis.shard")
local times = require("redis.times")
local windows = require("redis.pauses")

---@class redis.Order: redis.Search
---@field action "cancel"|"retry"|"purge"

local orders = {}

-- How long each call of an order keeps its queues from starting jobs.
local BAR = "0000000001000000000"

---@param job redis.Job
---@param holder string|false
local function cancel(job, holder)
  if holder then
    server.call("SADD", "cancelling", job.place)
    processes.doubt(holder)
  else
    endings.cancel(job, nil)
  end
end

---@param job redis.Job One that has failed.
---@return string? id Of the unfinished job that has taken its unique key since.
local function find_key_holder(job)
  local bond = bonds.load(job.place)
  local holder = bond and bond.unique and holders.find(server.scope(job.queue, bond.unique))
  return holder and not holder.held_until and holder.id or nil
end

---@param job redis.Job
---@param bond redis.Bond
local function tie_again(job, bond)
  jobs.block(job)
  books.move(job.queue, "failed", "blocked", 1)
  if bond.unique then
    holders.enter(server.scope(job.queue, bond.unique), job)
  end
  require("redis.unblock").begin(job, bond)
end

---One that has failed for a dependency may not have served its delay yet.
---@param job redis.Job
local function retry(job)
  local bond = bonds.load(job.place) or {}
  finished.withdraw(job)
  server.call("HDEL", "reports", job.place)
  server.call("HDEL", "progress", job.place)
  job.time = job.started == times.ZERO and bond.due or times.ZERO
  job.attempts, job.deaths, job.started = 0, 0, times.ZERO
  if bond.due then
    tie_again(job, bond)
  else
    scheduled.admit(job, "failed")
  end
end

---A step, which comes after the job's release.
---@param step redis.Step
function orders.erase(step)
  local job, bond = jobs.load(step.place), bonds.load(step.place)
  if not (job and books.FINAL[job.state]) then
    return
  elseif bond and bond.unique then
    holders.free(server.scope(job.queue, bond.unique), job.place)
  end
  finished.delete(job)
end

---The process that has prefetched a job finds that it has lost it.
---@param job redis.Job
---@param holder string|false
local function purge(job, holder)
  if holder then
    processes.doubt(holder)
  end
  if not books.FINAL[job.state] then
    endings.cancel(job, holder and (holdings.take_away(job.place)) or nil)
  end
  agenda.add_last({ kind = "orders.erase", place = job.place })
end

local ACTIONS = {
  cancel = { act = cancel, states = search.UNFINISHED },
  retry = { act = retry, states = { failed = true } },
  purge = { act = purge, states = setmetatable({ running = false }, { __index = search.ANY }) },
}

---For a blocked job that the order at hand is about to free or to fail. If it is a match, the order takes it now, or
---its own doing would hide it. If it could become one only through that, it is spared.
---@param job redis.Job
---@return boolean is_taken
function orders.take_early(job)
  local order, owner = assert(agenda.context.order), agenda.context.owner
  if order.action == "retry" then
    return false
  elseif search.matches(order.filter, job) then
    ACTIONS[order.action].act(job, false)
    server.call("HINCRBY", "taken", owner, 1)
    return true
  elseif order.filter.state then
    server.call("SADD", "spared:" .. owner, job.place)
  end
  return false
end

---@return integer
local function collect_taken()
  local count = server.call("HGET", "taken", server.header.process)
  server.call("HDEL", "taken", server.header.process)
  return tonumber(count or 0) or 0
end

---Workers would otherwise run the next jobs before the order has reached them.
---@param queues table<string, boolean>
function orders.bar(queues)
  for queue in pairs(queues) do
    books.change(queue).barred_until = times.after(times.steady, BAR)
  end
end

local function lift_bars()
  for _, lane in ipairs(books.read_all()) do
    if lane.barred_until then
      books.change(lane.name).barred_until = nil
      books.stir(lane.name, 1)
    end
  end
end

---@param order redis.Order
---@param job redis.Job?
---@return boolean
local function concerns(order, job)
  if not (job and ACTIONS[order.action].states[job.state] and search.matches(order.filter, job)) then
    return false
  end
  return not order.filter.state or server.call("SISMEMBER", "spared:" .. server.header.process, job.place) == 0
end

---The children that a job has enqueued in a large batch must all be there before the order can be over.
---@param job redis.Job One that a process holds.
---@param result table
local function note_held(job, result)
  result.start_wait = times.later(result.start_wait, windows.left(job.queue))
  local batch = agenda.find(function(context)
    return context.parent == job.place
  end)
  result.barrier = batch and agenda.stored[#agenda.stored].id
end

---@param order redis.Order
---@param result table
---@param queues table<string, boolean> Receives those in which it has met unfinished jobs.
---@return fun(job: redis.Job): boolean
local function visitor(order, result, queues)
  return function(listed)
    local job = jobs.load(listed.place)
    if not (job and concerns(order, job)) then
      return true
    end
    local key_holder = order.action == "retry" and find_key_holder(job)
    if key_holder then
      result.key_conflicts, result.key_holder = result.key_conflicts + 1, key_holder
      return true
    end
    local holder = (job.state == "ready" or job.state == "running") and holdings.holder_of(job.place)
    if holder then
      note_held(job, result)
    end
    queues[job.queue] = queues[job.queue] or not books.FINAL[job.state] and not order.filter.id or nil
    result.count = result.count + 1
    ACTIONS[order.action].act(job, holder)
    return agenda.work() and not result.barrier
  end
end

---An operation, to be repeated from its cursor until it is over.
---@param order redis.Order
---@return table
function orders.carry_out(order)
  if search.names_no_job(order) then
    return { is_missing = true, is_over = true }
  end
  local is_first, queues = order.cursor == 0, {}
  local result = { count = 0, key_conflicts = 0, start_wait = times.ZERO }
  if is_first then
    collect_taken()
    server.call("UNLINK", "spared:" .. server.header.process)
  end
  agenda.context.order, agenda.context.barred = order, queues
  result.is_over = search.scan(order, ACTIONS[order.action].states, visitor(order, result, queues))
  result.count, result.cursor = result.count + collect_taken(), order.cursor
  if not result.is_over then
    orders.bar(queues)
    return result
  elseif not is_first then
    lift_bars()
  end
  server.call("UNLINK", "spared:" .. server.header.process)
  return result
end

---An operation.
---@param request { queue: string, is_paused: boolean }
---@return table
function orders.pause(request)
  local lane = books.change(request.queue)
  lane.is_paused = request.is_paused or nil
  if not lane.is_paused then
    books.stir(request.queue, lane.jobs.ready + 1)
  end
  local has_held_jobs = lane.jobs.reserved + lane.jobs.running > 0
  return { start_wait = request.is_paused and has_held_jobs and windows.left(request.queue) or nil }
end

return orders
