-- Handing the jobs at the front of a ready list to the calling process.
local books = require("redis.counters")
local jobs = require("redis.jobs")
local ready = require("redis.ready")
local server = require("redis.shard")
local times = require("redis.times")

local grants = {
  ---Each has a queue, whether they have started, their places, and their records or, for fresh small jobs, bodies.
  runs = {},
  count = 0,
  ---The call has moved or passed over as much as it may.
  is_exhausted = false,
  ---The next job must not be prefetched.
  ends_prefetching = false,
}

local INLINE, REPLACEABLE = ("i"):byte(), ("r"):byte()
local MOST_LOOKED_AT, MOST_PASSED_OVER, MOST_BYTES = 256, 1000, 2 ^ 20
-- What reading the parts of a job, or starting it, takes: as if it had this many more bytes.
local EFFORT_OF_PARTS = 4096

local own = server.header.process
local passed_over, bytes = 0, 0

---@param place string
---@param body string
---@param status string|false|nil
local function start(place, body, status)
  local job = jobs.parse(place, body, status) or jobs.parse_status({ place = place, enqueued = times.ZERO }, status)
  job.state, job.attempts = "running", job.attempts + 1
  if job.started == times.ZERO then
    job.started = times.later(times.now, times.later(job.time, job.enqueued))
  end
  jobs.save(job)
  bytes = bytes + EFFORT_OF_PARTS
end

---@param place string
---@param body string
---@param status string|false|nil
---@return redis.Record
local function read_parts(place, body, status)
  local record = jobs.complete_record(place, body, status)
  bytes = bytes + EFFORT_OF_PARTS + #(record[3] or "") + #(record[5] or "")
  return record
end

---@param run table
---@param places string[]
---@return integer seen
local function fill(run, places)
  local bodies, statuses = server.fetch("jobs", places), server.fetch("status", places)
  local taken, records, count = run.places, run.records, 0
  for index = 1, #places do
    local place, body, status = places[index], bodies[index], statuses[index]
    local form = body and (not status or status:find("^ready")) and body:byte(jobs.FORM_AT)
    if form == REPLACEABLE and not run.has_started then
      -- A prefetched job may start at any moment, so its payload could no longer be replaced.
      grants.ends_prefetching = true
      return index - 1
    elseif form and body then
      count = count + 1
      taken[count] = place
      records[count] = (status or form ~= INLINE) and read_parts(place, body, status) or body
      bytes = bytes + #body
      if run.has_started then
        start(place, body, status)
      end
    else
      passed_over = passed_over + 1
    end
    if bytes >= MOST_BYTES then
      return index
    end
  end
  return #places
end

---@param queue string
---@param rank string
---@param most integer
---@param starts boolean Otherwise they are only reserved.
---@return integer count
function grants.take(queue, rank, most, starts)
  local places = server.call("LRANGE", ready.list_of(queue, rank), 0, math.min(most, MOST_LOOKED_AT) - 1)
  local run = { queue = queue, has_started = starts, places = {}, records = {} }
  local seen = fill(run, places)
  local held_as, count = starts and "running" or "reserved", #run.places
  server.set_fields(held_as, run.places, own)
  ready.drop_front(queue, rank, seen)
  books.move(queue, "ready", held_as, count)
  grants.runs[#grants.runs + 1] = count > 0 and run or nil
  grants.count = grants.count + count
  -- A look that finds little costs as much as passing over several jobs.
  passed_over = passed_over + (count < MOST_LOOKED_AT and 5 or 0)
  grants.is_exhausted = bytes >= MOST_BYTES or passed_over >= MOST_PASSED_OVER
  return count
end

return grants
