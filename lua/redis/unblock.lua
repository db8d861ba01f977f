-- What ties a job to others: the jobs that it follows and that follow it, and its place among the jobs of its key.
local agenda = require("redis.continuations")
local bonds = require("redis.dependencies")
local books = require("redis.counters")
local endings = require("redis.finish")
local holders = require("redis.unique")
local jobs = require("redis.jobs")
local scheduled = require("redis.scheduled")
local server = require("redis.shard")

local ties = {}

local NO_PLACE = ("0"):rep(jobs.PLACE_SIZE)
-- The position of a link that stands for those that are still to be made.
local UNFINISHED = "0"

---@param job redis.Job
---@param bond redis.Bond
---@return string
local function line_of(job, bond)
  return "line:" .. server.scope(job.queue, bond.key)
end

---@param job redis.Job
---@return boolean
local function is_taken_by_order(job)
  return agenda.context.order ~= nil and require("redis.commands").take_early(job)
end

---@param job redis.Job?
local function unblock_if_free(job)
  if not job or job.state ~= "blocked" or server.has("awaited:" .. job.place) then
    return
  end
  local bond = bonds.load(job.place) or {}
  local is_behind = bond.key and server.call("ZRANGE", line_of(job, bond), 0, 0)[1] ~= job.place
  is_behind = is_behind or bond.predecessor and require("redis.replacing").is_waiting(job, bond)
  if not is_behind and not is_taken_by_order(job) then
    jobs.unblock(job)
    scheduled.admit(job, "blocked")
  end
end

---A step.
---@param step redis.Step
function ties.unblock(step)
  unblock_if_free(jobs.load(step.place))
end

-- Beginning.

---Keeps a job blocked while other operations run between its links.
---@param place string
function ties.begin_linking(place)
  server.call("HSET", "awaited:" .. place, UNFINISHED, "")
end

---@param place string
---@return boolean is_linking False once the job has been cancelled or deleted.
function ties.is_linking(place)
  return server.call("HEXISTS", "awaited:" .. place, UNFINISHED) == 1
end

---@param place string
---@return redis.Job? job If it is still blocked.
function ties.end_linking(place)
  local job = server.call("HDEL", "awaited:" .. place, UNFINISHED) == 1 and jobs.load(place)
  return job and job.state == "blocked" and job or nil
end

---@param job redis.Job
local function tell_dependants(job)
  agenda.add_last({ kind = "ties.tell_dependant", place = job.place, id = job.id, state = job.state, told = 0 })
end

---@param id string
---@param notes table<string, string>
---@return string|false|nil report Of a done job that has been deleted, if that is still to be had.
local function recall_result(id, notes)
  local record = holders.recall(id)
  return record and tostring(record[2]):find("^done") and (record[3] or "") or notes["result " .. id]
end

---Makes a job follow another.
---@param place string
---@param position integer
---@param id string
---@param outcome string|true|nil The report of the other, where the caller knows it to be done.
---@param notes table<string, string>
function ties.link(place, position, id, outcome, notes)
  local awaited = type(outcome) ~= "string" and jobs.find(id) or nil
  ---@type string|false|nil
  local input = type(outcome) == "string" and outcome
  if awaited and awaited.state == "done" and server.is_overspent() then
    tell_dependants(awaited)
  elseif awaited and awaited.state == "done" then
    input = server.call("HGET", "reports", awaited.place) or ""
  elseif not awaited and not input then
    input = recall_result(id, notes)
  end
  if input then
    server.write("HSET", "inputs:" .. place, position, input)
    return
  end
  server.call("HSET", "awaited:" .. place, position, (awaited and awaited.place or NO_PLACE) .. id)
  if awaited then
    server.call("RPUSH", "dependants:" .. awaited.place, place .. position)
    bonds.ensure(awaited.place)
  end
end

---One that is done has only yet to hand over its result.
---@param place string
---@return boolean is_hopeless
---@return string? state
local function check_dependency(place)
  local awaited = jobs.load(place)
  if not awaited then
    return server.call("HEXISTS", "deleted_results", place) == 0
  end
  return awaited.state == "failed" or awaited.state == "cancelled", awaited.state
end

---A step for each dependency of a job that has just been blocked, which fails it if that one can no longer be done.
---@param step redis.Step
function ties.take_stock(step)
  if step.left == 0 then
    unblock_if_free(jobs.load(step.place))
    return
  end
  local link = server.call("HGET", "awaited:" .. step.place, step.after - step.left + 1)
  local is_hopeless, state = false, nil
  if link then
    is_hopeless, state = check_dependency(link:sub(1, jobs.PLACE_SIZE))
  end
  if not is_hopeless then
    step.left = step.left - 1
    agenda.add_first(step)
    return
  end
  local job = jobs.load(step.place)
  if job and job.state == "blocked" then
    endings.fail_for_dependency(job, link:sub(jobs.PLACE_SIZE + 1), state)
  end
end

---For a blocked job whose links are in place: a new one, or one that an operator retries.
---@param job redis.Job
---@param bond redis.Bond
function ties.begin(job, bond)
  if bond.key then
    server.call("ZADD", line_of(job, bond), "NX", books.next_serial(), job.place)
  end
  agenda.add_first({ kind = "ties.take_stock", place = job.place, after = bond.after, left = bond.after })
end

-- Ending.

---A failed job keeps its dependants, for its retry. That ends the telling.
---@param step redis.Step
---@return string|false link
local function next_dependant(step)
  local name = "dependants:" .. step.place
  if step.state ~= "failed" or step.is_deleted then
    return server.call("LPOP", name)
  end
  local has_failed = (server.call("HGET", "status", step.place) or ""):find("^failed") ~= nil
  return has_failed and server.call("LINDEX", name, step.told)
end

---A step for each job that follows one that has ended.
---@param step redis.Step
function ties.tell_dependant(step)
  local link = next_dependant(step)
  if not link then
    if step.is_deleted then
      server.call("HDEL", "deleted_results", step.place)
    end
    return
  end
  step.told = step.told + 1
  agenda.add_first(step)
  local place, position = link:sub(1, jobs.PLACE_SIZE), link:sub(jobs.PLACE_SIZE + 1)
  if step.state ~= "done" then
    local job = jobs.load(place)
    if job and job.state == "blocked" and not is_taken_by_order(job) then
      endings.fail_for_dependency(job, step.id, step.state)
    end
  elseif server.call("HDEL", "awaited:" .. place, position) == 1 then
    local report = server.call("HGET", "reports", step.place) or server.call("HGET", "deleted_results", step.place)
    server.write("HSET", "inputs:" .. place, position, report or "")
    unblock_if_free(not server.has("awaited:" .. place) and jobs.load(place) or nil)
  end
end

---@param job redis.Job
---@param bond redis.Bond
local function leave_line(job, bond)
  local line = line_of(job, bond)
  local first_two = server.call("ZRANGE", line, 0, 1)
  server.call("ZREM", line, job.place)
  if first_two[1] == job.place and first_two[2] then
    agenda.add_last({ kind = "ties.unblock", place = first_two[2] })
  end
end

---For a job that has just ended. Its keys are freed at once, and the jobs that wait for it follow in steps.
---@param job redis.Job
---@param bond redis.Bond
function ties.release(job, bond)
  local successor = bond.unique and require("redis.replacing").note_end(job, bond)
  if successor then
    agenda.add_last({ kind = "ties.unblock", place = successor })
  end
  if bond.unique then
    holders.note_end(job, bond)
  end
  require("redis.idempotency").note_end(job.id)
  if bond.key then
    leave_line(job, bond)
  end
  if job.state ~= "failed" then
    bonds.clear(job.place)
  end
  if server.has("dependants:" .. job.place) then
    tell_dependants(job)
  end
end

return ties
