-- From format 1 to format 2. The keys keep their names and their values keep their meanings, but for two things: what
-- was left on the one agenda becomes an agenda of its own, and the finished jobs are given their weights.
local agenda = require("redis.continuations")
local finished = require("redis.retention")
local jobs = require("redis.jobs")
local server = require("redis.shard")

local migration = {}

local WEIGHED_AT_ONCE = 100

local function adopt_agenda()
  local context = server.load("counters", "context") or {}
  agenda.context = { owner = context.owner or server.header.process, order = context.order, is_exclusive = true }
  local id = agenda.register()
  for _, name in ipairs({ "agenda", "committed", "notes" }) do
    if server.has(name) then
      server.call("RENAME", name, server.prefix .. name .. ":" .. id)
    end
  end
  server.call("HDEL", "counters", "context")
  agenda.reopen(agenda.context)
  agenda.close()
end

---For the call that has changed the format's number. Any process can go on with the steps that this stores.
function migration.begin()
  if server.has("agenda") then
    adopt_agenda()
  end
  for _, state in ipairs({ "done", "failed", "cancelled" }) do
    if server.has("finished:" .. state) then
      agenda.add_last({ kind = "migration.weigh", state = state, from = "-" })
    end
  end
  agenda.close()
end

---A step for each few finished jobs.
---@param step redis.Step
function migration.weigh(step)
  local members = server.call("ZRANGEBYLEX", "finished:" .. step.state, step.from, "+", "LIMIT", 0, WEIGHED_AT_ONCE)
  for _, member in ipairs(members) do
    local job = finished.weight_of(member) == 0 and jobs.load(finished.place_of(member))
    if job and job.state == step.state then
      finished.withdraw(job)
      finished.enter(job)
    end
  end
  if #members == WEIGHED_AT_ONCE then
    step.from = "(" .. members[#members]:match("^%w+") .. "~"
    agenda.add_first(step)
  end
end

-- The steps of format 1 that format 2 does not have.

---@param step redis.Step
function migration.release(step)
  local job, bond = jobs.load(step.place), require("redis.dependencies").load(step.place)
  if job and bond then
    require("redis.unblock").release(job, bond)
  end
end

---@param step redis.Step
function migration.post(step)
  require("redis.watchers").post(step.place)
end

---@param step redis.Step
function migration.recover(step)
  require("redis.leases").put_all_back(step.process, step.places:sub(1, step.left), step.has_died)
end

---A step of format 1 had a list of batches, in reverse order.
---@param step redis.Step
---@return redis.Step
function migration.convert(step)
  if step.batches then
    step.batch = table.remove(step.batches)
    for index = #step.batches, 1, -1 do
      agenda.add_last({ kind = "batches.begin", batch = step.batches[index] })
    end
    step.batches = nil
  end
  return step
end

return migration
