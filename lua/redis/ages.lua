-- How long ready jobs have been waiting.
local jobs = require("redis.jobs")
local ready = require("redis.ready")
local server = require("redis.shard")
local times = require("redis.times")

local ages = {}

-- As in store/common.h.
local AGED_PRIORITIES = 64
local MOST_RESERVED = 500

---@param list string
---@param index integer
---@return redis.Job?
local function ready_job_at(list, index)
  local place = server.call("LINDEX", list, index)
  local job = place and jobs.load(place)
  return job and job.state == "ready" and job or nil
end

---Any number of cancelled jobs may be at the front, so it leaps ever further, and then narrows down where they end. It
---can miss a ready job that lies among them.
---@param list string
---@return redis.Job?
local function find_first(list)
  local last, low, high = server.call("LLEN", list) - 1, -1, 0
  local job = ready_job_at(list, high)
  while not job and high < last do
    low, high = high, math.min(high + 1 + math.floor(high / 4), last)
    job = ready_job_at(list, high)
  end
  while job and high - low > 1 do
    local middle = math.floor((low + high) / 2)
    local earlier = ready_job_at(list, middle)
    if earlier then
      job, high = earlier, middle
    else
      low = middle
    end
  end
  return job
end

---Looks at the first job of each priority, from the lowest, because those are the ones that starve.
---@param lanes redis.Lane[]
---@return table<string, string> times By queue: since when its longest waiting ready job has been due.
function ages.find_oldest(lanes)
  local oldest = {}
  local function note(job)
    if job then
      oldest[job.queue] = times.earlier(oldest[job.queue] or times.NEVER, times.later(job.time, job.enqueued))
    end
  end
  for _, lane in ipairs(lanes) do
    local ranks = lane.jobs.ready > 0 and server.call("ZRANGE", "ranks:" .. lane.name, 0, AGED_PRIORITIES - 1) or {}
    ranks[#ranks + 1] = lane.suspects > 0 and ready.SUSPECTS or nil
    for _, rank in ipairs(ranks) do
      note(find_first(ready.list_of(lane.name, rank)))
    end
  end
  local places = jobs.in_chunks(server.call("HKEYS", "reserved"), MOST_RESERVED)(0)
  local bodies, statuses = server.fetch("jobs", places), server.fetch("status", places)
  for index, place in ipairs(places) do
    note(jobs.parse(place, bodies[index], statuses[index]))
  end
  return oldest
end

return ages
