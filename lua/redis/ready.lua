-- The jobs that could start. A queue has a list for each priority, and one for its suspects: the jobs that may have
-- killed a process. A job that is cancelled stays in its list until a claim comes upon it.
--
-- A job's turn is its index in its list, plus the list's field in `counters`. So it stays the same while others come
-- and go at the front, and a bookmark can name it.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local server = require("redis.shard")

local ready = { SUSPECTS = "suspects" }

local DEATHS_OF_A_SUSPECT = 2
local RANKS_A_STEP = 100

---@param queue string
---@param rank string A priority, or SUSPECTS.
---@return string
function ready.list_of(queue, rank)
  return "ready:" .. rank .. ":" .. queue
end

---@param queue string
---@param rank string
---@return integer
function ready.first_turn(queue, rank)
  return (server.call("HGET", "counters", ready.list_of(queue, rank)) or 0) + 0
end

---@param list string
---@param count integer How many have left it.
---@return boolean remains
local function move_turns(list, count)
  local remains = server.has(list)
  if remains then
    server.call("HINCRBY", "counters", list, count)
  else
    server.call("HDEL", "counters", list)
  end
  return remains
end

---With a low limit on crashes, jobs become suspects soon enough that those which only ran beside a killer never fail.
---@param priority string
---@param deaths integer
---@return string
function ready.rank_of(priority, deaths)
  local is_suspect = deaths > 0 and deaths >= math.min(DEATHS_OF_A_SUSPECT, server.header.crash_limit - 1)
  return is_suspect and ready.SUSPECTS or priority
end

---@param command "RPUSH"|"LPUSH" At the back, or each in turn at the front.
---@param queue string
---@param rank string
---@param places string[]
function ready.enter(command, queue, rank, places)
  server.call_on_all(command, ready.list_of(queue, rank), places)
  if command == "LPUSH" and #places > 0 then
    move_turns(ready.list_of(queue, rank), -#places)
  end
  if rank == ready.SUSPECTS then
    books.change(queue).suspects = books.read(queue).suspects + #places
  else
    server.call("ZADD", "ranks:" .. queue, rank, rank)
  end
end

---@param queue string
---@return string? rank The highest.
function ready.first_rank(queue)
  return server.call("ZRANGE", "ranks:" .. queue, -1, -1)[1]
end

---@param queue string
---@param rank string
---@param count integer How many have been taken from the front.
function ready.drop_front(queue, rank, count)
  local list = ready.list_of(queue, rank)
  server.call("LTRIM", list, count, -1)
  local remains = move_turns(list, count)
  if rank == ready.SUSPECTS then
    books.change(queue).suspects = server.call("LLEN", list)
  elseif not remains then
    server.call("ZREM", "ranks:" .. queue, rank)
  end
end

---A step, which deletes the lists of a queue once all that they name has been cancelled.
---@param step redis.Step
function ready.sweep(step)
  local lane = books.change(step.queue)
  if lane.jobs.ready > lane.suspects then
    return
  end
  local ranks = server.call("ZPOPMIN", "ranks:" .. step.queue, RANKS_A_STEP)
  for index = 1, #ranks, 2 do
    server.call("UNLINK", ready.list_of(step.queue, ranks[index]))
    server.call("HDEL", "counters", ready.list_of(step.queue, ranks[index]))
  end
  lane.has_stale = #ranks > 0 or nil
  if lane.has_stale then
    agenda.add_first(step)
  end
end

---@param lane redis.Lane
function ready.sweep_if_idle(lane)
  if lane.has_stale and lane.jobs.ready <= lane.suspects then
    agenda.add_last({ kind = "ready.sweep", queue = lane.name })
  end
end

---@param job redis.Job
---@return boolean was_suspect
function ready.leave_suspects(job)
  local suspects = ready.list_of(job.queue, ready.SUSPECTS)
  if job.deaths == 0 or server.call("LREM", suspects, 1, job.place) == 0 then
    return false
  end
  -- Those behind it keep their turns, so that none slips behind a bookmark.
  move_turns(suspects, 1)
  books.change(job.queue).suspects = books.read(job.queue).suspects - 1
  return true
end

---@param job redis.Job
function ready.withdraw(job)
  if not ready.leave_suspects(job) then
    books.change(job.queue).has_stale = true
  end
end

return ready
