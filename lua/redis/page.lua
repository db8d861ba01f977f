-- What one call of a browse has found so far. It is shown the jobs in order, for as long as it takes them.
local jobs = require("redis.jobs")
local search = require("redis.list")
local server = require("redis.shard")

---@class redis.Bookmark
---@field queue integer Among ready jobs, the number of a queue.
---@field stage integer 0 before the first job.
---@field major string A time or a priority.
---@field minor integer A place, or a turn in a ready list.

---@class redis.Browse
---@field filter redis.Filter It has a state.
---@field bookmark redis.Bookmark It is moved past each job that is looked at.
---@field room integer For matches.
---@field reach integer How many jobs may be looked at.
---@field queues string[] The caller's, in order.

local page = {
  ---How many jobs are worth fetching together.
  CHUNK = 100,
  ---@type redis.Record[]
  records = {},
  looked_at = 0,
  ---A job is left for the next call.
  is_closed = false,
  ---That job is a match, for which there is no room.
  is_full = false,
}

local MOST_LOOKED_AT = 250

local bytes = 0

---@param place string
local function add(place)
  local record = jobs.read_record(place)
  page.records[#page.records + 1] = record
  bytes = bytes + jobs.weigh(record)
end

---A full page still passes over jobs that do not match, so that the one with the last match can tell that it is over.
---@param request redis.Browse
---@param places string[]
---@param bookmark_after fun(index: integer): redis.Bookmark
function page.offer(request, places, bookmark_after)
  local bodies, statuses = server.fetch("jobs", places), server.fetch("status", places)
  local passed = 0
  for index, place in ipairs(places) do
    local job = jobs.parse(place, bodies[index], statuses[index])
    local matches = job ~= nil and search.matches(request.filter, job)
    page.is_full = matches and #page.records >= request.limit
    local is_spent = page.looked_at >= math.min(request.scan_limit, MOST_LOOKED_AT) or bytes >= jobs.MOST_BYTES_A_CALL
    page.is_closed = page.is_full or is_spent
    if page.is_closed then
      break
    elseif matches then
      add(place)
    end
    passed, page.looked_at = index, page.looked_at + 1
  end
  if passed > 0 then
    request.cursor = bookmark_after(passed)
  end
end

---For the states that are in order of arrival.
---@param request redis.Browse
---@param from redis.Bookmark
---@param find fun(after: integer): string[] The next places, up to a chunk.
function page.offer_by_place(request, from, find)
  local after = from.minor
  while not page.is_closed do
    local places = find(after)
    if #places == 0 then
      return
    end
    page.offer(request, places, function(index)
      return { queue = from.queue, stage = from.stage, major = "0", minor = places[index] + 0 }
    end)
    after = places[#places] + 0
  end
end

return page
