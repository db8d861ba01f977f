-- Browsing the ready jobs. Of each queue, those that are prefetched come first, then its suspects, then each priority.
local books = require("redis.counters")
local jobs = require("redis.jobs")
local page = require("redis.page")
local ready = require("redis.ready")
local server = require("redis.shard")

local lineup = {}

local AMONG_RESERVED, AMONG_SUSPECTS, AMONG_RANKS = 1, 2, 3
local FIRST_STRANGE_NUMBER = 2 ^ 48

---A queue that the caller does not know is numbered by its name, so that no other's coming or going moves it.
---@param request redis.Browse
---@return { number: integer, lane: redis.Lane }[] queues Those that are left and may have matches, in order.
local function find_queues(request)
  local numbers, queues = {}, {}
  for index, name in ipairs(request.queues) do
    numbers[name] = index - 1
  end
  for _, lane in ipairs(request.filter.queue and { books.read(request.filter.queue) } or books.read_all()) do
    local number = numbers[lane.name] or FIRST_STRANGE_NUMBER + tonumber(redis.sha1hex(lane.name):sub(1, 12), 16)
    if number >= request.cursor.queue and lane.jobs.ready + lane.jobs.reserved > 0 then
      queues[#queues + 1] = { number = number, lane = lane }
    end
  end
  table.sort(queues, function(one, other)
    return one.number < other.number
  end)
  return queues
end

---Nothing where the bookmark's list has been worked off past it, or has ended and begun again.
---@param queue string
---@param from redis.Bookmark
---@return integer? index
local function find_index(queue, from)
  local rank = from.stage == AMONG_SUSPECTS and ready.SUSPECTS or ("%.0f"):format(from.major + 0)
  local index = from.minor - ready.first_turn(queue, rank)
  local length = server.call("LLEN", ready.list_of(queue, rank))
  return length > 0 and index >= 0 and index <= length and index or nil
end

---@param request redis.Browse
---@param queue string
---@param rank string
---@param at redis.Bookmark Its `minor` is an index.
local function read_list(request, queue, rank, at)
  local first_turn, first = ready.first_turn(queue, rank), at.minor
  repeat
    local places = server.call("LRANGE", ready.list_of(queue, rank), first, first + page.CHUNK - 1)
    page.offer(request, places, function(index)
      return { queue = at.queue, stage = at.stage, major = at.major, minor = first_turn + first + index }
    end)
    first = first + #places
  until page.is_closed or #places < page.CHUNK
end

---@param request redis.Browse
---@param queue string
---@param at redis.Bookmark Likewise.
local function read_ranks(request, queue, at)
  local highest = at.stage == AMONG_RANKS and at.major or "+inf"
  local first = at.stage == AMONG_RANKS and at.minor or 0
  while not page.is_closed do
    local rank = server.call("ZREVRANGEBYSCORE", "ranks:" .. queue, highest, "-inf", "LIMIT", 0, 1)[1]
    if not rank then
      return
    end
    read_list(request, queue, rank, { queue = at.queue, stage = AMONG_RANKS, major = rank, minor = first })
    highest, first = "(" .. rank, 0
  end
end

---A queue is begun again if workers have overtaken the bookmark, because they may only have prefetched what they took.
---@param queue string
---@param number integer
---@param from redis.Bookmark
---@return redis.Bookmark at With an index for a turn.
local function resume(queue, number, from)
  if from.queue == number and from.stage == AMONG_RESERVED then
    return from
  end
  local is_in_list = from.queue == number and (from.stage == AMONG_SUSPECTS or from.stage == AMONG_RANKS)
  local index = is_in_list and find_index(queue, from)
  return { queue = number, stage = index and from.stage or AMONG_RESERVED, major = from.major, minor = index or 0 }
end

---@param request redis.Browse
---@param lane redis.Lane
---@param at redis.Bookmark
local function read_queue(request, lane, at)
  if at.stage == AMONG_RESERVED then
    if lane.jobs.reserved > 0 then
      -- The hash holds those of all queues, and each must be listed with its own.
      local wanted_queue = request.filter.queue
      request.filter.queue = lane.name
      page.offer_by_place(request, at, jobs.in_chunks(server.call("HKEYS", "reserved"), page.CHUNK))
      request.filter.queue = wanted_queue
    end
    at = { queue = at.queue, stage = AMONG_SUSPECTS, major = "0", minor = 0 }
  end
  if at.stage == AMONG_SUSPECTS and not page.is_closed then
    read_list(request, lane.name, ready.SUSPECTS, at)
  end
  read_ranks(request, lane.name, at)
end

---@param request redis.Browse
function lineup.read(request)
  local from = request.cursor
  for _, queue in ipairs(find_queues(request)) do
    if page.is_closed then
      return
    end
    read_queue(request, queue.lane, resume(queue.lane.name, queue.number, from))
  end
end

return lineup
