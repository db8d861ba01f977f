-- The jobs that wait for a time, in one sorted set of "DUE PLACE PRIORITY\0QUEUE" without the spaces.
local books = require("redis.counters")
local jobs = require("redis.jobs")
local ready = require("redis.ready")
local server = require("redis.shard")
local times = require("redis.times")

local scheduled = {}

local MOST_AT_ONCE = 128

---@param job redis.Job
---@return string
local function member_of(job)
  return job.time .. job.place .. job.priority .. "\0" .. job.queue
end

---Makes a job ready or, if its time has not come, scheduled.
---@param job redis.Job
---@param from string? Its state.
function scheduled.admit(job, from)
  job.state = job.time > times.now and "scheduled" or "ready"
  if from or job.state == "scheduled" then
    jobs.save(job)
  end
  if job.state == "scheduled" then
    server.call("ZADD", "scheduled", "0", member_of(job))
  else
    ready.enter("RPUSH", job.queue, ready.rank_of(job.priority, job.deaths), { job.place })
  end
  books.move(job.queue, from, job.state, 1)
end

---@param job redis.Job
function scheduled.withdraw(job)
  server.call("ZREM", "scheduled", member_of(job))
end

---@return string
function scheduled.next_due()
  return (server.call("ZRANGE", "scheduled", 0, 0)[1] or times.NEVER):sub(1, #times.NEVER)
end

---@param members string[]
---@param places string[]
local function make_ready(members, places)
  local statuses, groups = server.fetch("status", places), {}
  for index, member in ipairs(members) do
    local rest, deaths = (statuses[index] or ""):match("^scheduled( %d+ (%d+) .*)")
    local priority, queue = member:match("^(%Z+)%z(.*)", #times.NEVER + jobs.PLACE_SIZE + 1)
    local rank = ready.rank_of(priority, tonumber(deaths) or 0)
    local list = ready.list_of(queue, rank)
    groups[list] = groups[list] or { queue = queue, rank = rank, places = {} }
    table.insert(groups[list].places, places[index])
    statuses[index] = "ready" .. (rest or "")
  end
  server.set_fields("status", places, statuses)
  for _, group in pairs(groups) do
    ready.enter("RPUSH", group.queue, group.rank, group.places)
    books.move(group.queue, "scheduled", "ready", #group.places)
  end
end

---@return boolean has_more
function scheduled.promote()
  local members = server.call("ZRANGEBYLEX", "scheduled", "-", times.through(times.now), "LIMIT", 0, MOST_AT_ONCE)
  local places = {}
  for index, member in ipairs(members) do
    places[index] = member:sub(#times.NEVER + 1, #times.NEVER + jobs.PLACE_SIZE)
  end
  if #members > 0 then
    make_ready(members, places)
    server.call("ZREMRANGEBYRANK", "scheduled", 0, #members - 1)
  end
  return #members == MOST_AT_ONCE
end

return scheduled
