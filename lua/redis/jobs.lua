-- A job's parts. Each is a field of a hash, under the job's place: its number in the order of arrival, of 13 digits.
--
--   jobs      "ID FORM QUEUE\0TASK\0TAG\0PRIORITY ENQUEUED OPTIONS_SIZE ", and for the form "i" its options and payload
--   bulk      those two for the form "x", and for "r", which also expects its payload to be replaced
--   status    "STATE ATTEMPTS DEATHS STARTED TIME", with the time when it is due or has ended; absent at first
--   reports   its result or last error, as { kind, message, traceback, value }
--   progress  { fraction, note }
local server = require("redis.shard")
local times = require("redis.times")

---@class redis.Job
---@field place string
---@field id string
---@field queue string
---@field task string
---@field tag string Empty without one.
---@field priority string
---@field enqueued string
---@field options_size integer
---@field inline_size integer Of the options and payload in its body.
---@field state string
---@field attempts integer
---@field deaths integer
---@field started string
---@field time string

---Its body, status, report, progress and bulk.
---@alias redis.Record (string|false)[]

local jobs = { PLACE_SIZE = 13, ID_SIZE = 26, FORM_AT = 28, FIRST_PLACE = 1e12, PAGE_SIZE = 100 }

local INLINE = ("i"):byte()
local PARSING_COST = 2

---@param job table
---@param status string|false|nil
---@return redis.Job
function jobs.parse_status(job, status)
  local state, attempts, deaths, started, time = (status or ""):match("^(%a+) (%d+) (%d+) (%d+) (%d+)$")
  job.state, job.attempts, job.deaths = state or "ready", tonumber(attempts or 0), tonumber(deaths or 0)
  job.started, job.time = started or times.ZERO, time or times.ZERO
  return job
end

---@param place string
---@param body string|false|nil
---@param status string|false|nil
---@return redis.Job?
function jobs.parse(place, body, status)
  local id, queue, task, tag, priority, enqueued, options_size, rest_at =
    (body or ""):match("^(%w+) %a (%Z+)%z(%Z+)%z(%Z*)%z(%-?%d+) (%d+) (%d+) ()")
  if not (id and body) then
    return nil
  end
  server.spend(PARSING_COST)
  local job = { place = place, id = id, queue = queue, task = task, tag = tag, priority = priority }
  job.enqueued, job.options_size, job.inline_size = enqueued, tonumber(options_size), #body - rest_at + 1
  return jobs.parse_status(job, status)
end

---@param place string
---@return redis.Job?
function jobs.load(place)
  local body = server.call("HGET", "jobs", place)
  return body and jobs.parse(place, body, server.call("HGET", "status", place)) or nil
end

---@param id string
---@return redis.Job?
function jobs.find(id)
  local place = server.call("HGET", "ids", id)
  return place and jobs.load(place) or nil
end

---@param job redis.Job
function jobs.save(job)
  local status = ("%s %d %d %s %s"):format(job.state, job.attempts, job.deaths, job.started, job.time)
  server.call("HSET", "status", job.place, status)
end

---@param place string
---@param body string
---@param status string|false|nil
---@return redis.Record
function jobs.complete_record(place, body, status)
  return {
    body,
    status or false,
    status and server.call("HGET", "reports", place) or false,
    status and server.call("HGET", "progress", place) or false,
    body:byte(jobs.FORM_AT) ~= INLINE and server.call("HGET", "bulk", place),
  }
end

---@param place string
---@return redis.Record
function jobs.read_record(place)
  return jobs.complete_record(place, server.call("HGET", "jobs", place) or "", server.call("HGET", "status", place))
end

---Sorts places, as numbers, which is several times faster.
---@param places string[]
---@param size integer
---@return fun(after: integer): string[] next_chunk
function jobs.in_chunks(places, size)
  local numbers = {}
  for index, place in ipairs(places) do
    numbers[index] = tonumber(place)
  end
  table.sort(numbers)
  return function(after)
    local chunk = {}
    for _, number in ipairs(numbers) do
      if #chunk == size then
        break
      end
      chunk[#chunk + 1] = number > after and ("%d"):format(number) or nil
    end
    return chunk
  end
end

---@param job redis.Job
function jobs.block(job)
  job.state = "blocked"
  jobs.save(job)
  server.call("ZADD", "blocked", job.place, job.place)
end

---For a blocked job, before it is given another state.
---@param job redis.Job
function jobs.unblock(job)
  server.call("ZREM", "blocked", job.place)
end

---Only the pages that have jobs are listed, so that a search can leap over those that are gone.
---@param page string
---@param change integer
local function resize_page(page, change)
  local size = server.call("HINCRBY", "page_sizes", page, change)
  if size <= 0 then
    server.call("HDEL", "page_sizes", page)
    server.call("ZREM", "pages", page)
  elseif size == change then
    server.call("ZADD", "pages", page, page)
  end
end

---@param tag string
---@param places string[]
local function add_to_tag(tag, places)
  local arguments = {}
  for index, place in ipairs(places) do
    arguments[2 * index - 1] = place
    arguments[2 * index] = place
  end
  server.call_on_all("ZADD", "tag:" .. tag, arguments)
end

---Stores new jobs, which are in no list yet.
---@param bodies string[]
---@param tag string
---@return string[] places
function jobs.add(bodies, tag)
  local last = jobs.FIRST_PLACE + server.call("HINCRBY", "counters", "places", #bodies)
  local first, places, ids = last - #bodies + 1, {}, {}
  for index = 1, #bodies do
    places[index] = ("%d"):format(first + index - 1)
    ids[index] = bodies[index]:sub(1, jobs.ID_SIZE)
  end
  server.set_fields("jobs", places, bodies)
  server.set_fields("ids", ids, places)
  for page = math.floor(first / jobs.PAGE_SIZE), math.floor(last / jobs.PAGE_SIZE) do
    local count = math.min(last + 1, (page + 1) * jobs.PAGE_SIZE) - math.max(first, page * jobs.PAGE_SIZE)
    resize_page(("%d"):format(page), count)
  end
  if tag ~= "" then
    add_to_tag(tag, places)
  end
  return places
end

---For jobs that have left their lists and tags.
---@param places string[]
---@param ids string[]
function jobs.delete(places, ids)
  local pages = {}
  for index = 1, #places do
    local page = places[index]:sub(1, -3)
    pages[page] = (pages[page] or 0) + 1
  end
  for page, count in pairs(pages) do
    resize_page(page, -count)
  end
  server.delete_fields("ids", ids)
  for _, name in ipairs({ "jobs", "status", "bulk", "reports", "progress" }) do
    server.delete_fields(name, places)
  end
end

---Of records, in one answer.
jobs.MOST_BYTES_A_CALL = 2 ^ 20

---@param record redis.Record
---@return integer bytes
function jobs.weigh(record)
  return #record[1] + #(record[3] or "") + #(record[5] or "")
end

return jobs
