-- The jobs that have ended, in a sorted set for each state of "FINISHED PLACE ID QUEUE\0TAG\0WEIGHT" without the
-- spaces. That is all that it takes to delete one. The weight is what it counts for against `keep`'s bytes, and is left
-- out with its "\0" if that is nothing. `counters` has the sum for each state.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local jobs = require("redis.jobs")
local server = require("redis.shard")
local times = require("redis.times")

---@class redis.Keep
---@field count integer
---@field age string
---@field bytes integer

local finished = {}

local PLACE_AT = #times.NEVER + 1
local ID_AT = PLACE_AT + jobs.PLACE_SIZE
local NAMES_AT = ID_AT + jobs.ID_SIZE

---@param member string
---@return string
function finished.place_of(member)
  return member:sub(PLACE_AT, ID_AT - 1)
end

---@param member string
---@return integer
function finished.weight_of(member)
  return tonumber(member:match("^%Z*%z%Z*%z(%d+)")) or 0
end

---@param state string
---@param bytes integer
function finished.add_bytes(state, bytes)
  if bytes ~= 0 then
    server.call("HINCRBY", "counters", "bytes:" .. state, ("%.0f"):format(bytes))
  end
end

---@param job redis.Job
function finished.enter(job)
  local size = job.inline_size + server.call("HSTRLEN", "bulk", job.place)
  local weight = math.max(size - job.options_size, 0) + server.call("HSTRLEN", "reports", job.place)
  local member = job.time .. job.place .. job.id .. job.queue .. "\0" .. job.tag
  server.call("ZADD", "finished:" .. job.state, "0", weight > 0 and member .. "\0" .. weight or member)
  finished.add_bytes(job.state, weight)
end

---@param job redis.Job
function finished.withdraw(job)
  local name, beginning = "finished:" .. job.state, job.time .. job.place
  local member = server.call("ZRANGEBYLEX", name, "[" .. beginning, times.through(beginning), "LIMIT", 0, 1)[1]
  if member then
    server.call("ZREM", name, member)
    finished.add_bytes(job.state, -finished.weight_of(member))
  end
end

---@param state string
---@param places string[]
---@param ids string[]
local function delete_parts(state, places, ids)
  if state == "done" and #agenda.stored > 0 then
    require("redis.staging").save_results(places, ids)
  end
  for index, bond in ipairs(server.fetch("bonds", places)) do
    if bond then
      require("redis.dependencies").delete(places[index], ids[index], state)
    end
  end
  jobs.delete(places, ids)
end

---@param state string
---@param queue string
---@param tag string
---@param places string[]
local function uncount(state, queue, tag, places)
  books.move(queue, state, nil, #places)
  if tag ~= "" then
    server.call_on_all("ZREM", "tag:" .. tag, places)
  end
end

---For an operator's purge.
---@param job redis.Job
function finished.delete(job)
  finished.withdraw(job)
  uncount(job.state, job.queue, job.tag, { job.place })
  delete_parts(job.state, { job.place }, { job.id })
end

---Deletes jobs that `keep` has no room for, apart from their members.
---@param state string
---@param members string[]
---@return integer bytes
function finished.drop(state, members)
  local places, ids, groups, bytes = {}, {}, {}, 0
  for index = 1, #members do
    local member = members[index]
    local place, rest = member:sub(PLACE_AT, ID_AT - 1), member:sub(NAMES_AT)
    local group = groups[rest] or {}
    places[index], ids[index] = place, member:sub(ID_AT, NAMES_AT - 1)
    groups[rest], group[#group + 1] = group, place
  end
  for rest, group in pairs(groups) do
    local queue, tag, weight = rest:match("^(%Z*)%z(%Z*)%z?(%d*)")
    uncount(state, queue, tag, group)
    bytes = bytes + #group * (tonumber(weight) or 0)
    if state == "failed" then
      local totals = books.change(queue).totals
      totals.dropped = (totals.dropped or 0) + #group
    end
  end
  if state == "failed" then
    require("redis.events").send(server.header.process, cmsgpack.pack({ dropped = #members }))
  end
  delete_parts(state, places, ids)
  return bytes
end

---@param name string
---@param keep redis.Keep
---@param count integer
---@return integer
local function count_surplus(name, keep, count)
  local oldest_kept = times.before(times.now, keep.age)
  local too_old = oldest_kept ~= times.ZERO and server.call("ZLEXCOUNT", name, "-", times.through(oldest_kept)) or 0
  return math.max(count - keep.count, too_old)
end

---@param members string[]
---@param excess integer Bytes.
---@return integer count How many of the first must go for that. One more than there are, if that is not enough.
local function count_too_heavy(members, excess)
  local count = 0
  while excess > 0 and count <= #members do
    count = count + 1
    excess = excess - finished.weight_of(members[count] or "")
  end
  return count
end

---Deletes the oldest, as far as `keep` has no room for them.
---@param state string
---@param keep redis.Keep
---@param most integer
---@return integer deleted
---@return boolean has_more
function finished.trim(state, keep, most)
  local name = "finished:" .. state
  local count = server.call("ZCARD", name)
  if count == 0 then
    return 0, false
  end
  local surplus = count_surplus(name, keep, count)
  local excess = (server.call("HGET", "counters", "bytes:" .. state) or 0) - keep.bytes
  local wanted = excess > 0 and most or math.min(surplus, most)
  local members = wanted > 0 and server.call("ZRANGE", name, 0, wanted - 1) or {}
  surplus = math.min(math.max(surplus, count_too_heavy(members, excess)), count)
  for index = #members, surplus + 1, -1 do
    members[index] = nil
  end
  if #members > 0 then
    finished.add_bytes(state, -finished.drop(state, members))
    server.call("ZREMRANGEBYRANK", name, 0, #members - 1)
  end
  return #members, surplus > #members
end

return finished
