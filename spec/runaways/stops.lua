-- Stops one runaway many times on a runtime of its own, and checks every stop.
local moonq = require("moonq")
local resources = require("spec.runaways.resources")

local BATCHES = 8
-- Only a job that is never stopped takes this many seconds.
local PATIENCE = 120

-- Most hogs spend their time filling the limit. Those that ask for much at once need room to get that far.
local function memory_limit(runaway)
  if runaway.kind == "timeout" then
    return "16MiB"
  end
  return runaway.name:find("^hog_in_one_") and "4MiB" or "1MiB"
end

local function open(runaway, workers)
  return assert(moonq.open({
    workers = workers,
    scripts = { "spec/runaways/tasks.lua" },
    settings = { script = runaway.script, name = runaway.name },
    limits = { memory = memory_limit(runaway), stop_grace = 0, exec_grace = 0 },
    keep = { done = { count = 0 }, failed = { count = 0 } },
    log = { level = "error" },
  }))
end

-- Runs a job for each timeout, checks how it ended, and returns the records.
local function stop_jobs(runtime, runaway, timeouts)
  local jobs = {}
  for index, timeout in ipairs(timeouts) do
    jobs[index] = assert(runtime:submit("runaway", nil, { timeout = runaway.kind == "memory" and PATIENCE or timeout }))
  end
  for index, future in ipairs(jobs) do
    local job = assert(future:wait(PATIENCE))
    local failure = job.error or { kind = job.state, message = "the task returned" }
    if failure.kind ~= runaway.kind then
      error(("a job ended with %s, not %s: %s"):format(failure.kind, runaway.kind, failure.message), 0)
    elseif runtime:stats().stuck > 0 then
      error("a worker is stuck", 0)
    end
    jobs[index] = job
  end
  return jobs
end

-- A task that runs away in one call of a C function may take a while to build its arguments, and a stop during that
-- proves nothing. Returns the traceback of that call, if a few jobs with ample time are all stopped in it.
local function find_long_call(runtime, runaway, ample)
  local jobs = stop_jobs(runtime, runaway, { ample, ample, ample, ample })
  local traceback = jobs[1].error.traceback or ""
  for _, job in ipairs(jobs) do
    if job.error.traceback ~= traceback then
      return nil
    end
  end
  return traceback:find("^stack traceback:%s*%[") and traceback or nil
end

-- Adds stops until there are `goal`. A loop is compiled in well under a millisecond, so the timeouts start at 2 to 5ms.
-- They grow while most jobs are stopped too early.
local function stop_until(goal, runtime, runaway, outcome)
  while outcome.stops < goal do
    local timeouts, too_early = {}, 0
    for index = 1, math.min(goal - outcome.stops, 16 + outcome.stops) do
      timeouts[index] = (0.002 + 0.003 * math.random()) * outcome.stretch
    end
    for _, job in ipairs(stop_jobs(runtime, runaway, timeouts)) do
      local is_under_way = job.progress and (not outcome.long_call or job.error.traceback == outcome.long_call)
      too_early = too_early + (is_under_way and 0 or 1)
    end
    outcome.stops, outcome.too_early = outcome.stops + #timeouts - too_early, outcome.too_early + too_early
    if too_early > #timeouts / 2 and (#timeouts >= 8 or outcome.stops < 8) then
      outcome.stretch = math.min(outcome.stretch * 1.5, 200)
    end
    assert(outcome.too_early < 200 + 10 * goal, "nearly every job is stopped before its task is under way")
  end
end

-- Holds every worker in a healthy job, so that each has one state and none is being closed or prepared.
local function sample_at_rest(runtime, workers)
  local futures, give_up_at = {}, os.time() + PATIENCE
  runtime:share("release", nil)
  for index = 1, workers do
    futures[index] = assert(runtime:submit("healthy", nil, { timeout = PATIENCE }))
  end
  for _, future in ipairs(futures) do
    while not future:wait(0.001) and not (runtime:job(future.id) or {}).progress do
      assert(os.time() < give_up_at, "a worker takes no more jobs")
    end
  end
  local sample = resources.sample()
  assert(runtime:share("release", "yes"))
  for _, future in ipairs(futures) do
    assert(assert(future:wait(PATIENCE)).result == true, "the next job failed, or ran without the compiler")
  end
  return sample
end

local function stop_in_batches(runtime, runaway, options, outcome)
  local threads, samples = table.concat(resources.threads()), {}
  outcome.long_call = find_long_call(runtime, runaway, options.ample_seconds)
  for batch = 1, BATCHES do
    stop_until(math.ceil(options.rounds * batch / BATCHES), runtime, runaway, outcome)
    samples[batch] = sample_at_rest(runtime, options.workers)
    -- The stats do not count a stuck thread once it has returned, but a new thread has taken its place.
    assert(table.concat(resources.threads()) == threads, "a thread was abandoned or replaced")
  end
  outcome.growth = resources.check(samples, outcome.faults)
end

-- Returns {stops, too_early, growth, faults}. A job whose task was not under way is too early, and is not a stop.
-- `options` has rounds, workers, and ample_seconds, in which any task gets under way.
return function(runaway, options)
  local outcome = { stops = 0, too_early = 0, stretch = 1, growth = "", faults = {} }
  local runtime = open(runaway, options.workers)
  local _, problem = pcall(stop_in_batches, runtime, runaway, options, outcome)
  outcome.faults[#outcome.faults + 1] = problem
  local closed, message = runtime:close({ grace = 0 })
  outcome.faults[#outcome.faults + 1] = not closed and message or nil
  return outcome
end
