-- Writing the puts of a batch that has been vetted.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local jobs = require("redis.jobs")
local mail = require("redis.events")
local ready = require("redis.ready")
local server = require("redis.shard")
local vetting = require("redis.dedupe")

---One of three: a run of plain jobs that are alike, any one job, or a dependency of the last such.
---@class redis.Put
---@field index integer Within its batch.
---@field queue string
---@field room integer? How many unfinished jobs the queue may have.
---@field is_watched boolean?
---@field bodies string[] Of a run.
---@field priority string
---@field tag string
---@field are_named boolean? Whether later puts may name their ids.
---@field records string? For their parent.
---@field body string Of one job.
---@field record string? For its parent, without the id.
---@field bulk string?
---@field due string
---@field may_exist boolean?
---@field digest integer? Of its task and payload, if it has an idempotency key.
---@field remember string? How long that key outlasts the job's end.
---@field tick redis.Tick?
---@field bond redis.Bond?
---@field after string The id of a dependency.
---@field outcome string|true|nil Its report if the caller knows it to be done, or true if that knows of another end.

local puts = {}

---Tells the caller what has become of a put or a batch. That of a staged batch goes by mail.
---@param step redis.Step
---@param verdict table
function puts.report(step, verdict)
  verdict.batch = verdict.batch or step.serial
  if step.verdicts then
    step.verdicts[#step.verdicts + 1] = verdict
  else
    mail.send(agenda.context.owner, cmsgpack.pack(verdict))
  end
end

---@param step redis.Step
---@param records string?
local function record_children(step, records)
  if records and not agenda.context.is_forgotten then
    require("redis.children").append(step.batch.parent, step.batch.is_in_step, records)
  end
end

---@param put redis.Put
---@param step redis.Step
local function write_run(put, step)
  local places = jobs.add(put.bodies, put.tag)
  if put.is_watched then
    server.set_fields("watchers", places, agenda.context.owner)
  end
  ready.enter("RPUSH", put.queue, put.priority, places)
  books.move(put.queue, nil, "ready", #places)
  vetting.count_incoming(put, -#places)
  record_children(step, put.records)
end

---@param job redis.Job
---@param bond redis.Bond
local function block(job, bond)
  jobs.block(job)
  books.move(job.queue, nil, "blocked", 1)
  if bond.replaces then
    require("redis.replacing").follow_holder(job, bond)
  end
  server.save("bonds", job.place, bond)
  if bond.unique then
    require("redis.unique").enter(server.scope(job.queue, bond.unique), job)
  end
end

---A job with a bond stays blocked until ties.begin.
---@param put redis.Put
---@param watcher string?
---@return redis.Job
function puts.insert(put, watcher)
  local job = assert(jobs.parse("", put.body))
  job.place, job.time = jobs.add({ put.body }, job.tag)[1], put.due
  if put.bulk then
    server.write("HSET", "bulk", job.place, put.bulk)
  end
  if watcher then
    server.call("HSET", "watchers", job.place, watcher)
  end
  if put.bond then
    block(job, put.bond)
  else
    require("redis.scheduled").admit(job, nil)
  end
  return job
end

---The job that is there may have failed since it was vetted, if it came in this batch.
---@param put redis.Put
---@param stand_in string
---@return table verdict
local function merge(put, stand_in)
  local verdict = { index = put.index, id = stand_in:sub(1, jobs.ID_SIZE), replaces = #stand_in > jobs.ID_SIZE }
  local job = jobs.find(verdict.id)
  local is_unfinished = job and not books.FINAL[job.state]
  if job and is_unfinished and verdict.replaces then
    require("redis.replacing").give_payload(job, put)
  end
  if put.is_watched and job and is_unfinished then
    require("redis.watchers").watch(job.place, agenda.context.owner)
  elseif put.is_watched then
    verdict.existing = job and jobs.read_record(job.place) or require("redis.unique").recall(verdict.id)
    verdict.is_gone = not verdict.existing
  end
  return verdict
end

---@param put redis.Put
---@param notes table<string, string>
---@return string? stand_in
local function find_stand_in(put, notes)
  ---@type string?
  local stand_in = notes["existed " .. put.index]
  if not stand_in then
    vetting.count_incoming(put, -1)
  end
  if not (agenda.context.incoming and (put.may_exist or put.tick or put.bond and put.bond.unique)) then
    return stand_in
  end
  stand_in = vetting.decide(put, require("redis.staging").final_notes)
  if stand_in and notes["needed " .. put.body:sub(1, jobs.ID_SIZE)] then
    notes["needed " .. stand_in:sub(1, jobs.ID_SIZE)] = ""
  end
  return stand_in
end

---A key whose id is taken by a job that came without one is not recorded.
---@param put redis.Put
---@param final_id string
---@param job redis.Job? If the put has made one.
local function record_key(put, final_id, job)
  local idempotency, id = require("redis.idempotency"), put.body:sub(1, jobs.ID_SIZE)
  if job or final_id ~= id and not idempotency.find(id) then
    idempotency.record(id, put, final_id, job and job.place)
  end
end

---@param put redis.Put
---@param step redis.Step
---@param stand_in string?
local function write_job(put, step, stand_in)
  local id = (stand_in or put.body):sub(1, jobs.ID_SIZE)
  if put.tick then
    require("redis.schedules").record(put.tick, not stand_in and id or nil)
  end
  local job = not stand_in and puts.insert(put, put.is_watched and agenda.context.owner or nil) or nil
  step.tying = job and put.bond and { job = job, bond = put.bond, linked = 0 }
  if stand_in then
    puts.report(step, merge(put, stand_in))
  end
  if put.digest then
    record_key(put, id, job)
  end
  if step.tying and put.bond.predecessor then
    puts.report(step, { index = put.index, supersedes = true })
  end
  record_children(step, put.record and put.record .. id)
end

---@param put redis.Put
---@param tying table
---@param notes table<string, string>
local function write_link(put, tying, notes)
  local ties, is_staged = require("redis.unblock"), agenda.context.incoming ~= nil
  tying.linked = tying.linked + 1
  if not is_staged or ties.is_linking(tying.job.place) then
    local id = (is_staged and require("redis.staging").final_notes or notes)["id " .. put.after] or put.after
    ties.link(tying.job.place, tying.linked, id, put.outcome, notes)
  end
end

---Other operations may run between a staged job and the last of its links.
---@param step redis.Step
local function go_on_tying(step)
  local ties, tying = require("redis.unblock"), step.tying
  local may_be_interrupted = agenda.context.incoming and tying.bond.after > 0
  if may_be_interrupted and tying.linked == 0 then
    ties.begin_linking(tying.job.place)
  elseif tying.linked == tying.bond.after then
    local job = not may_be_interrupted and tying.job or ties.end_linking(tying.job.place)
    if job then
      ties.begin(job, tying.bond)
    end
    step.tying = nil
  end
end

---@param put redis.Put
---@param step redis.Step
---@param notes table<string, string>
function puts.write(put, step, notes)
  if put.bodies then
    write_run(put, step)
  elseif put.body then
    write_job(put, step, find_stand_in(put, notes))
  elseif step.tying then
    write_link(put, step.tying, notes)
  end
  if step.tying then
    go_on_tying(step)
  end
end

return puts
