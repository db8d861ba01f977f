-- Batches of puts, each stored whole or not at all: a pass to vet it, and then one to write it. A batch that comes in
-- one call is done in that call. For the others, see staging.lua.
local agenda = require("redis.continuations")
local guard = require("redis.precheck")
local puts = require("redis.insert")
local vetting = require("redis.dedupe")

---@class redis.Batch
---@field serial integer
---@field parent string? The place of the job that makes it.
---@field is_in_step boolean? Of that job.
---@field is_child boolean? Then it is taken even at maxmemory, or its parent could not finish.
---@field puts redis.Put[]? Nothing if they have been staged.
---@field is_bundle boolean? Its puts are one run, each job of which is a batch by itself, with the next serial.

local batches = {}

---@param step redis.Step
---@return redis.Put?
---@return table<string, string> notes
local function take_put(step)
  if step.batch.puts then
    step.taken = step.taken + 1
    return step.batch.puts[step.taken], step.notes
  end
  local staging = require("redis.staging")
  return staging.take_put(step), staging.notes
end

---@param step redis.Step
---@param refusal table?
local function end_batch(step, refusal)
  if refusal then
    puts.report(step, refusal)
  end
  if not step.batch.puts then
    require("redis.staging").finish()
  end
end

---@param step redis.Step
---@param kind string
local function begin_pass(step, kind)
  step.kind, step.chunk, step.taken = kind, 0, 0
  agenda.add_first(step)
end

---A step for each put.
---@param step redis.Step
function batches.write(step)
  local put, notes = take_put(step)
  if put then
    agenda.add_first(step)
    puts.write(put, step, notes)
  else
    end_batch(step, nil)
  end
end

---A step for each put.
---@param step redis.Step
function batches.vet(step)
  local put, notes = take_put(step)
  local missing = put and vetting.vet(put, step, notes)
  if missing then
    end_batch(step, { refusal = "missing", id = missing })
  elseif put and vetting.reuses_key(put, notes) then
    end_batch(step, { refusal = "reused_key" })
  elseif put then
    agenda.add_first(step)
  elseif step.full_at then
    end_batch(step, { refusal = "full", index = step.full_at })
  else
    agenda.context.is_writing = agenda.context.incoming and true
    begin_pass(step, "batches.write")
  end
end

---Takes the jobs that the queue has room for, and refuses the rest.
---@param step redis.Step
---@param run redis.Put
local function begin_bundle(step, run)
  local count, room = #run.bodies, vetting.room_left(run)
  if room < count then
    puts.report(step, { refusal = "full", batch = step.serial + room, last_batch = step.serial + count - 1 })
    run.bodies = { unpack(run.bodies, 1, room) }
  end
  if room > 0 then
    begin_pass(step, "batches.write")
  end
end

---A step.
---@param step redis.Step
function batches.begin(step)
  local batch = step.batch
  step.serial, step.notes = batch.serial, batch.puts and {}
  if batch.parent and not require("redis.leases").may_have_children(batch.parent) then
    end_batch(step, { refusal = "orphan" })
  elseif batch.is_bundle then
    begin_bundle(step, batch.puts[1])
  else
    if batch.parent then
      require("redis.dependencies").ensure(batch.parent)
    end
    begin_pass(step, "batches.vet")
  end
end

---An operation. There is a verdict for whatever does not simply succeed.
---@param list redis.Batch[]
---@return { is_full: boolean, verdicts: table[] }
function batches.put(list)
  local verdicts = {}
  for _, batch in ipairs(list) do
    if batch.is_child or not guard.is_full then
      agenda.run_now({ kind = "batches.begin", batch = batch, verdicts = verdicts })
      agenda.work()
    end
  end
  return { is_full = guard.is_full, verdicts = verdicts }
end

return batches
