-- Pages of the jobs in one state, each read from where that state keeps them.
local books = require("redis.counters")
local jobs = require("redis.jobs")
local page = require("redis.page")
local search = require("redis.list")
local server = require("redis.shard")
local times = require("redis.times")

local browse = {}

local BEGUN = 1
-- A key is the time and the place with which a member of `scheduled` or `finished:STATE` begins.
local PLACE_AT, KEY_SIZE = #times.NEVER + 1, #times.NEVER + jobs.PLACE_SIZE
-- The index has a tag's jobs in order of arrival, so each call has to sort them all.
local MOST_JOBS_OF_A_RARE_TAG = 250

---@param filter redis.Filter
---@return redis.Job[]? matches In order of arrival. Nothing unless the filter has a rare tag.
local function find_by_tag(filter)
  if not filter.tag or server.call("ZCARD", "tag:" .. filter.tag) > MOST_JOBS_OF_A_RARE_TAG then
    return nil
  end
  local places, matches = server.call("ZRANGE", "tag:" .. filter.tag, 0, -1), {}
  local bodies, statuses = server.fetch("jobs", places), server.fetch("status", places)
  for index, place in ipairs(places) do
    local job = jobs.parse(place, bodies[index], statuses[index])
    matches[#matches + 1] = job and search.matches(filter, job) and job or nil
  end
  return matches
end

---@param state string
---@param after string? A key.
---@return string[] members
local function next_members(state, after)
  if state == "scheduled" then
    return server.call("ZRANGEBYLEX", state, after and "(" .. after .. "~" or "-", "+", "LIMIT", 0, page.CHUNK)
  end
  return server.call("ZREVRANGEBYLEX", "finished:" .. state, after and "(" .. after or "+", "-", "LIMIT", 0, page.CHUNK)
end

---@param tagged redis.Job[]
---@param state string
---@param after string?
---@return string[] keys
local function next_tagged(tagged, state, after)
  local function comes_before(one, other)
    return state == "scheduled" and one < other or state ~= "scheduled" and one > other
  end
  local keys = {}
  for _, job in ipairs(tagged) do
    local key = job.time .. job.place
    keys[#keys + 1] = (not after or comes_before(after, key)) and key or nil
  end
  table.sort(keys, comes_before)
  return keys
end

---@param request redis.Browse
---@param tagged redis.Job[]?
local function read_by_time(request, tagged)
  local state, from = assert(request.filter.state), request.cursor
  local after = from.stage ~= 0 and ("%s%013d"):format(from.major, from.minor) or nil
  while not page.is_closed do
    local keys, places = tagged and next_tagged(tagged, state, after) or next_members(state, after), {}
    if #keys == 0 then
      return
    end
    for index, key in ipairs(keys) do
      places[index] = key:sub(PLACE_AT, KEY_SIZE)
    end
    page.offer(request, places, function(index)
      return { queue = 0, stage = BEGUN, major = keys[index]:sub(1, PLACE_AT - 1), minor = places[index] + 0 }
    end)
    after = keys[#keys]:sub(1, KEY_SIZE)
  end
end

---@param state string
---@param tagged redis.Job[]?
---@return fun(after: integer): string[]
local function source_by_place(state, tagged)
  if state == "blocked" and not tagged then
    return function(after)
      return server.call("ZRANGEBYSCORE", "blocked", after + 1, "+inf", "LIMIT", 0, page.CHUNK)
    end
  end
  local places = tagged and {} or server.call("HKEYS", "running")
  for index, job in ipairs(tagged or {}) do
    places[index] = job.place
  end
  return jobs.in_chunks(places, page.CHUNK)
end

---@param request redis.Browse
local function read(request)
  local state, tagged = request.filter.state, find_by_tag(request.filter)
  if tagged and #tagged == 0 then
    return
  elseif state == "ready" then
    require("redis.lineup").read(request)
  elseif state == "scheduled" or books.FINAL[state] then
    read_by_time(request, tagged)
  else
    page.offer_by_place(request, request.cursor, source_by_place(assert(state), tagged))
  end
end

---An operation, to be repeated from its bookmark until it is over or full, or its reach is spent.
---@param request redis.Browse
---@return table
---@return redis.Record[]
function browse.read_page(request)
  if search.may_have_matches(request.filter, search.ANY) then
    read(request)
  end
  local result = { cursor = request.cursor, scanned = page.looked_at }
  result.is_over, result.is_full = not page.is_closed, page.is_full
  return result, page.records
end

return browse
