-- Carries a job's end to the processes that have a future for it. The hash `watchers` has their ids, joined.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local jobs = require("redis.jobs")
local mail = require("redis.events")
local server = require("redis.shard")

local outcomes = {}

local ONE_PROCESS = ("."):rep(#server.header.process)

---@param place string
---@param process string
function outcomes.watch(place, process)
  local watchers = server.call("HGET", "watchers", place) or ""
  if not watchers:find(process, 1, true) then
    server.call("HSET", "watchers", place, watchers .. process)
  end
end

---@param place string
---@param message string
local function post_to_others(place, message)
  local watchers = server.call("HGET", "watchers", place)
  for process in (watchers or ""):gmatch(ONE_PROCESS) do
    if process ~= agenda.context.owner then
      mail.send(process, message)
    end
  end
  if watchers then
    server.call("HDEL", "watchers", place)
  end
end

---For a job that the script has ended, of which the process that has caused that must hear as well.
---@param place string
---@return redis.Record
function outcomes.announce(place)
  local record = jobs.read_record(place)
  local message = cmsgpack.pack({ ended = record })
  mail.send(agenda.context.owner, message)
  post_to_others(place, message)
  return record
end

---@param place string
function outcomes.post(place)
  post_to_others(place, cmsgpack.pack({ ended = jobs.read_record(place) }))
end

---For jobs that the calling process has ended itself.
---@param places string[]
function outcomes.post_all(places)
  local own = {}
  for index, watchers in ipairs(server.fetch("watchers", places)) do
    if watchers == server.header.process then
      own[#own + 1] = places[index]
    elseif watchers then
      outcomes.post(places[index])
    end
  end
  server.call_on_all("HDEL", "watchers", own)
end

---@param id string
---@return redis.Record|boolean
local function watch_again(id)
  local job = jobs.find(id)
  if not job then
    return require("redis.unique").recall(id) or false
  elseif books.FINAL[job.state] then
    return jobs.read_record(job.place)
  end
  outcomes.watch(job.place, server.header.process)
  return true
end

---An operation, for a caller whose futures the shard may have forgotten.
---@param ids string[]
---@return table
---@return (redis.Record|boolean)[] answers For the first few: its record if it has ended, or else whether it is there.
function outcomes.watch_all_again(ids)
  local answers = {}
  repeat
    answers[#answers + 1] = watch_again(ids[#answers + 1])
  until #answers == #ids or server.is_spent()
  return {}, answers
end

return outcomes
