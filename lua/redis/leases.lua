-- The jobs that processes hold: the hashes `reserved` and `running` give each one's process. One lease covers all the
-- jobs of a process, and `holdings` has their places, joined. Whatever takes a job from a process also doubts it, so a
-- process that is not doubted holds just what it believes.
local agenda = require("redis.continuations")
local bells = require("redis.notify")
local books = require("redis.counters")
local jobs = require("redis.jobs")
local processes = require("redis.processes")
local ready = require("redis.ready")
local server = require("redis.shard")
local times = require("redis.times")

local holdings = {}

local ONE_PLACE = ("."):rep(jobs.PLACE_SIZE)
local RECOVERED_AT_ONCE = 500

local own = server.header.process

---@param place string
---@return string|false process
function holdings.holder_of(place)
  return server.call("HGET", "running", place) or server.call("HGET", "reserved", place)
end

---@param place string
---@return boolean
function holdings.may_have_children(place)
  return holdings.holder_of(place) == agenda.context.owner and server.call("SISMEMBER", "cancelling", place) == 0
end

---@param place string
---@return "reserved"|"running" held_as
---@return boolean was_cancelled
function holdings.take_away(place)
  server.call("HDEL", "reserved", place)
  local held_as = server.call("HDEL", "running", place) == 1 and "running" or "reserved"
  return held_as, server.call("SREM", "cancelling", place) == 1
end

---@param job redis.Job
---@param has_died boolean?
local function put_back(job, has_died)
  local held_as, was_cancelled = holdings.take_away(job.place)
  if was_cancelled or server.call("HEXISTS", "successors", job.place) == 1 then
    require("redis.finish").cancel(job, held_as)
    return
  end
  job.attempts = math.max(job.attempts - (held_as == "running" and 1 or 0), 0)
  job.state, job.deaths = "ready", job.deaths + (has_died and 1 or 0)
  jobs.save(job)
  ready.enter("LPUSH", job.queue, ready.rank_of(job.priority, job.deaths), { job.place })
  books.move(job.queue, held_as, "ready", 1)
end

---From the last, so that they get their old order back.
---@param process string
---@param places string Joined.
---@param has_died boolean
function holdings.put_all_back(process, places, has_died)
  for last = #places, 1, -jobs.PLACE_SIZE do
    local place = places:sub(last - jobs.PLACE_SIZE + 1, last)
    local job = holdings.holder_of(place) == process and jobs.load(place)
    if job then
      put_back(job, has_died)
    end
  end
end

---A process whose connection is still open is only frozen, which is not its jobs' doing.
---@param process string
local function recover_some(process)
  local places = server.call("HGET", "holdings", process) or ""
  local left = math.max(#places - RECOVERED_AT_ONCE * jobs.PLACE_SIZE, 0)
  holdings.put_all_back(process, places:sub(left + 1), not bells.is_listening(process))
  if left > 0 then
    server.write("HSET", "holdings", process, places:sub(1, left))
  else
    server.call("HDEL", "holdings", process)
    server.call("ZREM", "leases", process)
  end
  if server.call("HEXISTS", "processes", process) == 1 then
    processes.doubt(process)
  end
end

---@return string? process Another, whose lease has run out.
local function find_lapsed()
  local before_now = "(" .. times.in_milliseconds(times.steady)
  local first_two = server.call("ZRANGEBYSCORE", "leases", "-inf", before_now, "LIMIT", 0, 2)
  return first_two[first_two[1] == own and 2 or 1]
end

---@return boolean has_more
function holdings.recover_lapsed()
  local process = find_lapsed()
  while process and not server.is_spent() do
    recover_some(process)
    process = find_lapsed()
  end
  return process ~= nil
end

---@return string? time When the first lease of another process runs out.
function holdings.next_lapse()
  local first_two = server.call("ZRANGE", "leases", 0, 1, "WITHSCORES")
  local score = first_two[first_two[1] == own and 4 or 2]
  return score and ("%013d000000"):format(score + 1)
end

---@param places string Joined.
---@param lease string
function holdings.renew(places, lease)
  if places == "" then
    server.call("HDEL", "holdings", own)
    server.call("ZREM", "leases", own)
  else
    server.write("HSET", "holdings", own, places)
    server.call("ZADD", "leases", times.in_milliseconds(times.after(times.steady, lease)), own)
  end
end

---Puts back the jobs whose claims never reached the caller.
---@param is_believed table<string, boolean>
local function return_unknown(is_believed)
  local unknown = {}
  for place in (server.call("HGET", "holdings", own) or ""):gmatch(ONE_PLACE) do
    unknown[#unknown + 1] = not is_believed[place] and place or nil
  end
  holdings.put_all_back(own, table.concat(unknown), false)
end

---For a caller that is doubted.
---@param believed string The places of its claims, joined.
---@return { lost: string[], cancelled: string[], superseded: string[], last_settled: integer? }
function holdings.reconcile(believed)
  local places, is_believed, lost, cancelled, superseded = {}, {}, {}, {}, {}
  for place in believed:gmatch(ONE_PLACE) do
    places[#places + 1], is_believed[place] = place, true
  end
  local reserved, running = server.fetch("reserved", places), server.fetch("running", places)
  local marks = #places > 0 and server.call("SMISMEMBER", "cancelling", unpack(places)) or {}
  local successors = server.fetch("successors", places)
  for index, place in ipairs(places) do
    superseded[#superseded + 1] = successors[index] and place or nil
    if reserved[index] ~= own and running[index] ~= own then
      lost[#lost + 1] = place
    elseif marks[index] == 1 then
      cancelled[#cancelled + 1] = place
    end
  end
  return_unknown(is_believed)
  server.call("SREM", "doubted", own)
  return { lost = lost, cancelled = cancelled, superseded = superseded }
end

return holdings
