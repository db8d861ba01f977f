-- Each queue's counts. A call changes them in memory, and writes them once at its end.
local server = require("redis.shard")

---@class redis.Lane
---@field name string
---@field jobs table<string, integer> By state. Those that are "reserved" have been prefetched, and show as ready.
---@field totals table<string, integer> submitted, retried, one for each final state, and perhaps dropped.
---@field suspects integer Among the ready jobs.
---@field started integer Counted only while it has a rate.
---@field is_paused boolean?
---@field barred_until string? Nothing starts while a long cancel or purge goes through it.
---@field starts_until string? See windows.lua.
---@field window string How far off that was when it was set.
---@field has_stale boolean? Its ready lists may name jobs that have been cancelled.

local books = {
  FINAL = { done = true, failed = true, cancelled = true },
  ---How many more workers each queue may have a job for.
  ---@type table<string, integer>
  stirred = {},
  has_stirred = false,
  ---The jobs that this call has finished.
  finished = 0,
}

local lanes, changed = {}, {}

---@param queue string
---@return redis.Lane
function books.read(queue)
  lanes[queue] = lanes[queue]
    or server.load("queues", queue)
    or {
      name = queue,
      jobs = { scheduled = 0, blocked = 0, ready = 0, reserved = 0, running = 0, done = 0, failed = 0, cancelled = 0 },
      totals = { submitted = 0, retried = 0, done = 0, failed = 0, cancelled = 0 },
      suspects = 0,
      started = 0,
    }
  return lanes[queue]
end

---@param queue string
---@return redis.Lane
function books.change(queue)
  changed[queue] = true
  return books.read(queue)
end

---@return redis.Lane[]
function books.read_all()
  local all = {}
  for _, queue in ipairs(server.call("HKEYS", "queues")) do
    books.read(queue)
  end
  for _, lane in pairs(lanes) do
    all[#all + 1] = lane
  end
  return all
end

---@param lane redis.Lane
---@return integer
function books.count_unfinished(lane)
  local jobs = lane.jobs
  return jobs.scheduled + jobs.blocked + jobs.ready + jobs.reserved + jobs.running
end

---@param queue string
---@param count integer
function books.stir(queue, count)
  books.stirred[queue] = (books.stirred[queue] or 0) + count
  books.has_stirred = true
end

---@param queue string
---@param from string? Nothing for new jobs.
---@param to string? Nothing for jobs that are deleted.
---@param count integer
function books.move(queue, from, to, count)
  local lane = books.change(queue)
  if from then
    lane.jobs[from] = math.max(lane.jobs[from] - count, 0)
  end
  if not to or count == 0 then
    return
  end
  lane.jobs[to] = lane.jobs[to] + count
  if not from or books.FINAL[from] then
    lane.totals.submitted = lane.totals.submitted + count
  end
  if books.FINAL[to] then
    lane.totals[to] = lane.totals[to] + count
    books.finished = books.finished + count
  end
  -- The end of an attempt may free a place under the queue's concurrency.
  if to == "ready" or to == "scheduled" or from == "running" and lane.jobs.ready > 0 then
    books.stir(queue, count)
  end
end

---A number that this shard has never given out.
---@return integer
function books.next_serial()
  return server.call("HINCRBY", "counters", "serial", 1)
end

function books.close()
  for queue in pairs(changed) do
    server.save("queues", queue, lanes[queue])
  end
end

return books
