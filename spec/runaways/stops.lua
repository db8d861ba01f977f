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

-- A loop is compiled in well under a millisecond. The few long timeouts are for tasks that have more to prepare.
local function draw_timeout(runaway)
  if runaway.kind == "memory" then
    return PATIENCE
  end
  return (0.002 + 0.003 * math.random()) * (math.random(50) == 1 and 8 or 1)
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

local function stop_in_batches(runtime, runaway, rounds, workers, outcome)
  local threads, samples = table.concat(resources.threads()), {}
  for batch = 1, BATCHES do
    local goal = math.ceil(rounds * batch / BATCHES)
    while outcome.stops < goal do
      local count = goal - outcome.stops
      local begun = stop_jobs(runtime, runaway, count)
      outcome.stops, outcome.too_early = outcome.stops + begun, outcome.too_early + count - begun
      assert(outcome.too_early < 100 + 10 * rounds, "nearly every job is stopped before its task begins")
    end
    samples[batch] = sample_at_rest(runtime, workers)
    -- The stats do not count a stuck thread once it has returned, but a new thread has taken its place.
    assert(table.concat(resources.threads()) == threads, "a thread was abandoned or replaced")
  end
  outcome.growth = resources.check(samples, outcome.faults)
end

-- Returns {stops, too_early, growth, faults}. A job whose task had not begun is too early, and is not among the stops.
return function(runaway, rounds, workers)
  local outcome = { stops = 0, too_early = 0, growth = "", faults = {} }
  local runtime = open(runaway, workers)
  local _, problem = pcall(stop_in_batches, runtime, runaway, rounds, workers, outcome)
  outcome.faults[#outcome.faults + 1] = problem
  local closed, message = runtime:close({ grace = 0 })
  outcome.faults[#outcome.faults + 1] = not closed and message or nil
  return outcome
end
