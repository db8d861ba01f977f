-- Going through the jobs that match a filter, in order of arrival and as far as a call may. An id or a tag has an
-- index; any other filter costs a pass over the jobs.
local books = require("redis.counters")
local jobs = require("redis.jobs")
local server = require("redis.shard")

---@class redis.Filter
---@field id string?
---@field tag string?
---@field queue string?
---@field task string?
---@field state string?

---@class redis.Search
---@field filter redis.Filter
---@field cursor integer The place after which to go on, or 0.

local search = {
  UNFINISHED = { scheduled = true, blocked = true, ready = true, running = true },
}
search.ANY = setmetatable({ done = true, failed = true, cancelled = true }, { __index = search.UNFINISHED })

---@param filter redis.Filter
---@param job redis.Job
---@return boolean
function search.matches(filter, job)
  for key, value in pairs(filter) do
    if job[key] ~= value then
      return false
    end
  end
  return true
end

---@param request redis.Search
---@return boolean
function search.names_no_job(request)
  return request.filter.id ~= nil and request.cursor == 0 and server.call("HEXISTS", "ids", request.filter.id) == 0
end

---@param filter redis.Filter
---@param states table<string, boolean>
---@return boolean
function search.may_have_matches(filter, states)
  for _, lane in ipairs(filter.queue and { books.read(filter.queue) } or books.read_all()) do
    for counted, count in pairs(lane.jobs) do
      local state = counted == "reserved" and "ready" or counted
      if count > 0 and states[state] and (filter.state or state) == state then
        return true
      end
    end
  end
  return false
end

---@param cursor integer
---@return string[]
local function next_page(cursor)
  local earliest = math.floor((cursor + 1) / jobs.PAGE_SIZE)
  local page = server.call("ZRANGEBYSCORE", "pages", earliest, "+inf", "LIMIT", 0, 1)[1]
  local places = {}
  if page then
    local last = jobs.FIRST_PLACE + (server.call("HGET", "counters", "places") or 0)
    for place = math.max(cursor + 1, page * jobs.PAGE_SIZE), math.min(last, (page + 1) * jobs.PAGE_SIZE - 1) do
      places[#places + 1] = ("%d"):format(place)
    end
  end
  return places
end

---@param filter redis.Filter
---@param cursor integer
---@return string[]
local function next_places(filter, cursor)
  if filter.id then
    local place = server.call("HGET", "ids", filter.id)
    return { place and tonumber(place) > cursor and place or nil }
  elseif filter.tag then
    return server.call("ZRANGEBYSCORE", "tag:" .. filter.tag, cursor + 1, "+inf", "LIMIT", 0, jobs.PAGE_SIZE)
  end
  return next_page(cursor)
end

---@param request redis.Search Its cursor is moved on.
---@param states table<string, boolean>
---@param visit fun(job: redis.Job): boolean Returns whether to go on.
---@return boolean is_over
function search.scan(request, states, visit)
  local filter = request.filter
  if request.cursor == 0 and not filter.id and not search.may_have_matches(filter, states) then
    return true
  end
  repeat
    local places = next_places(filter, request.cursor)
    local bodies, statuses = server.fetch("jobs", places), server.fetch("status", places)
    for index, place in ipairs(places) do
      local job = jobs.parse(place, bodies[index], statuses[index])
      request.cursor = place + 0
      if job and states[job.state] and search.matches(filter, job) and (not visit(job) or server.is_spent()) then
        return false
      end
    end
    if #places == 0 then
      return true
    end
  until server.is_spent()
  return false
end

return search
