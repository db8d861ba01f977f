-- Stops one runaway many times on a runtime of its own, and checks every stop.
local moonq = require("moonq")
local resources = require("spec.runaways.resources")

local BATCHES = 8
-- Only a job that is never stopped takes this many seconds.
local PATIENCE = 120

local function open(runaway, workers)
  return assert(moonq.open({
    workers = workers,
    scripts = { "spec/runaways/tasks.lua" },
    settings = { script = runaway.script, name = runaway.name },
    -- A hog's time goes into filling its memory.
    limits = { memory = runaway.kind == "memory" and "4MiB" or "16MiB", stop_grace = 0, exec_grace = 0 },
    keep = { done = { count = 0 }, failed = { count = 0 } },
    log = { level = "error" },
  }))
end

-- A loop is compiled in well under a millisecond. The few long timeouts are for tasks that have more to prepare.
local function draw_timeout(runaway)
  if runaway.kind == "memory" then
    return PATIENCE
  end
  return (0.001 + 0.003 * math.random()) * (math.random(50) == 1 and 10 or 1)
end

-- Returns how many of the jobs had begun their task when they were stopped.
local function stop_jobs(runtime, runaway, count)
  local futures, begun = {}, 0
  for index = 1, count do
    futures[index] = assert(runtime:submit("runaway", nil, { timeout = draw_timeout(runaway) }))
  end
  for _, future in ipairs(futures) do
    local job = assert(future:wait(PATIENCE))
    local failure = job.error or { kind = job.state, message = "the task returned" }
    if failure.kind ~= runaway.kind then
      error(("a job ended with %s, not %s: %s"):format(failure.kind, runaway.kind, failure.message), 0)
    elseif runtime:stats().stuck > 0 then
      error("a worker is stuck", 0)
    end
    begun = begun + (job.progress and 1 or 0)
  end
  return begun
end

local function stop_in_batches(runtime, runaway, rounds, outcome)
  local threads, samples = table.concat(resources.threads()), {}
  for batch = 1, BATCHES do
    local goal = math.ceil(rounds * batch / BATCHES)
    while outcome.stops < goal do
      local count = goal - outcome.stops
      local begun = stop_jobs(runtime, runaway, count)
      outcome.stops, outcome.too_early = outcome.stops + begun, outcome.too_early + count - begun
      assert(outcome.too_early < 100 + 10 * rounds, "nearly every job is stopped before its task begins")
    end
    local job = assert(assert(runtime:submit("healthy", nil, { timeout = PATIENCE })):wait(PATIENCE))
    assert(job.result == true, "the next job failed, or ran without the compiler")
    -- The stats do not count a stuck thread once it has returned, but a new thread has taken its place.
    assert(table.concat(resources.threads()) == threads, "a thread was abandoned or replaced")
    samples[batch] = resources.sample()
  end
  outcome.growth = resources.check(samples, outcome.faults)
end

-- Returns {stops, too_early, growth, faults}. A job whose task had not begun is too early, and is not among the stops.
return function(runaway, rounds, workers)
  local outcome = { stops = 0, too_early = 0, growth = "", faults = {} }
  local runtime = open(runaway, workers)
  local _, problem = pcall(stop_in_batches, runtime, runaway, rounds, outcome)
  outcome.faults[#outcome.faults + 1] = problem
  local closed, message = runtime:close({ grace = 0 })
  outcome.faults[#outcome.faults + 1] = not closed and message or nil
  return outcome
end
