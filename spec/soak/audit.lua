-- Follows the soak test's journal, and checks that each job has run and ended as its kind should.
local journal = require("spec.soak.journal")
local kinds = require("spec.soak.kinds")

local MOST_REPEATED = 0.05

local Audit = {}
Audit.__index = Audit

-- Options: has_results, and is_durable.
local function new(folder, options)
  return setmetatable({
    read = journal.follow(folder .. "/journal"),
    options = options,
    jobs = {},
    open = {},
    last_number = 0,
    -- The ids of the jobs that have no number, such as children.
    others = {},
    gauges = {},
    reloads = { taken = 0, refused = 0 },
    -- The names of the workers that were ended, and the ids of the children that were killed.
    victims = {},
  }, Audit)
end

local function count(set)
  local total = 0
  for _ in pairs(set or {}) do
    total = total + 1
  end
  return total
end

local function add(job, field, member)
  job[field] = job[field] or {}
  job[field][member] = true
end

function Audit:job(number)
  number = tonumber(number)
  if not self.jobs[number] then
    self.jobs[number], self.open[number] = { runners = {}, endings = 0, repeats = 0 }, true
    self.last_number = math.max(self.last_number, number)
  end
  return self.jobs[number]
end

local entries = {}

function entries.accepted(audit, number, kind)
  audit:job(number).kind = kinds.by_name[kind]
end

-- An attempt may run again only if the process that last ran it was ended. That cannot be asked of a broker, where a
-- kill between sending a job back and acknowledging it doubles a job that never ran there.
function entries.ran(audit, number, attempt, name, id, task)
  local job = audit:job(number)
  local earlier = job.runners[tonumber(attempt)]
  job.runners[tonumber(attempt)], job.process_id = name, tonumber(id)
  if earlier then
    job.repeats = job.repeats + 1
    job.repeated_after = not audit.victims[earlier] and earlier or job.repeated_after
  end
  if task == "nap" then
    audit.naps[name] = tonumber(id)
  end
end

function entries.returned(audit, number, attempt)
  local job = audit:job(number)
  job.has_returned = true
  if not audit.options.has_results then
    add(job, "outcomes", "done " .. attempt)
  end
end

function entries.handled(audit, number, id, attempts, kind)
  local job = audit:job(number)
  add(job, "handlers", id)
  add(job, "outcomes", ("failed %d %s"):format(attempts, kind))
  audit.others[id] = true
end

function entries.ended(audit, number, state, attempts, detail)
  local job = audit:job(number)
  job.endings, job.state = job.endings + 1, state
  if state == "done" and detail == number then
    add(job, "outcomes", "done " .. attempts)
  else
    add(job, "outcomes", state == "cancelled" and state or table.concat({ state, attempts, detail }, " "))
  end
end

function entries.child(audit, parent, id)
  add(audit:job(parent), "children", id)
  audit.others[id] = true
end

function entries.extra(audit, id)
  audit.others[id] = true
end

function entries.gauge(audit, name, value)
  audit.gauges[name] = tonumber(value)
end

function entries.reloaded(audit, how)
  audit.reloads[how] = audit.reloads[how] + 1
end

function entries.produced(audit, last)
  audit.produced = tonumber(last)
end

function entries.totals(audit, ...)
  audit.totals = table.concat({ ... }, " ")
end

function Audit:is_closed(job)
  return job.kind
    and job.outcomes
    and (job.endings > 0 or not self.options.has_results)
    and (job.state ~= "failed" or job.handlers)
    and (job.kind.name ~= "parent" or job.children)
end

-- Afterwards `naps` has, by the name of a worker, the id of its child process that has just begun a `nap` job.
function Audit:catch_up()
  self.naps = {}
  for line in self.read() do
    local words = {}
    for word in line:gmatch("%S+") do
      words[#words + 1] = word
    end
    entries[words[1]](self, unpack(words, 2))
  end
  for number in pairs(self.open) do
    self.open[number] = not self:is_closed(self.jobs[number]) or nil
  end
  self.unfinished = count(self.open)
end

function Audit:is_complete()
  return self.produced and count(self.jobs) >= self.produced and next(self.open) == nil
end

function Audit:is_right(job, outcome)
  if outcome == job.kind.outcome or outcome == job.kind.or_else then
    return true
  end
  -- A child that is killed fails its job, which may not have got as far as to note its run.
  local is_isolated = job.kind.options and job.kind.options.queue == "isolated"
  local was_hit = is_isolated and not self.options.is_durable and (not job.process_id or self.victims[job.process_id])
  return was_hit and outcome == "failed 1 crash"
end

-- Returns what is wrong with the job, if anything.
function Audit:find_fault(job)
  if not job or not self:is_closed(job) then
    return "never finished"
  end
  local outcome = next(job.outcomes)
  if next(job.outcomes, outcome) or job.endings > 1 then
    return "had more than one outcome"
  elseif not self:is_right(job, outcome) then
    return ("ended as %s, not as %s"):format(outcome, job.kind.outcome)
  elseif job.state == "done" and not job.has_returned or job.kind.name == "unwanted" and next(job.runners) then
    return "has an outcome that its runs do not confirm"
  elseif job.repeated_after and self.options.has_results then
    return ("ran an attempt again, though %s was never ended"):format(job.repeated_after)
  elseif count(job.children) > 1 + job.repeats then
    return "has more children than runs"
  elseif count(job.handlers) > 1 + (self.options.has_results and 0 or job.repeats) then
    return "has more than one on_failure job"
  end
end

-- Returns the counts, and calls `report_fault` with each thing that is wrong.
function Audit:check_all(report_fault)
  local counts = { done = 0, failed = 0, cancelled = 0, forced = 0, repeats = 0, others = count(self.others) }
  for number = 1, self.produced or self.last_number do
    local job = self.jobs[number]
    local fault = self:find_fault(job)
    if fault then
      report_fault(("a job of the kind %s %s"):format(job and job.kind and job.kind.name, fault), "number " .. number)
    end
    if job and job.outcomes and job.kind then
      local state = job.state or next(job.outcomes):match("%a+")
      counts[state] = (counts[state] or 0) + 1
      counts.forced = counts.forced + (job.kind.is_forced and next(job.runners) and 1 or 0)
      counts.repeats = counts.repeats + job.repeats
    end
  end
  if counts.repeats > MOST_REPEATED * self.last_number then
    report_fault("too many attempts ran again", ("%d for %d jobs"):format(counts.repeats, self.last_number))
  end
  local all = (self.produced or 0) + counts.others
  local totals = table.concat({ all, counts.done + counts.others, counts.failed, counts.cancelled }, " ")
  if self.options.has_results and totals ~= self.totals then
    local detail = ("the store has %s, the journal %s"):format(self.totals, totals)
    report_fault("the totals of submitted, done, failed and cancelled jobs differ", detail)
  end
  return counts
end

return new
