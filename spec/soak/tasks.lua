-- The tasks of a soak. Those of kinds.lua get a numbered job, and give its number back.
local ffi = require("ffi")
local journal = require("spec.soak.journal")
local moonq = require("moonq")

ffi.cdef("int getpid(void);")

local function cases_named(prefix)
  local names, all = {}, {}
  for _, module in ipairs({ "spec.cases.runaways.plain", "spec.cases.runaways.evasive" }) do
    for name, case in pairs(require(module)) do
      all[name] = case
      names[#names + 1] = name:find(prefix) and name or nil
    end
  end
  table.sort(names)
  return function(ctx, job)
    all[names[job.number % #names + 1]](ctx)
  end
end

local numbered = { runaway = cases_named("^spin_"), hog = cases_named("^hog_") }

function numbered.plain() end

function numbered.snoozing() end

function numbered.flaky(ctx)
  if ctx.attempt < 3 then
    error({ message = "not yet", attempt = ctx.attempt })
  end
end

function numbered.broken(_, job)
  error("job " .. job.number .. " is broken")
end

function numbered.fatal()
  error(moonq.fatal("for good"))
end

function numbered.parent(ctx, job)
  assert(ctx:enqueue("child", job.number))
end

function numbered.program(ctx, job)
  assert(assert(ctx:exec({ "cat", input = job.padding })).stdout == job.padding)
end

-- This route needs no thread of the server's pool. Overlapping requests would each start one, which stays.
function numbered.request(ctx, job)
  assert(assert(ctx:http({ url = job.url .. "/v1/activity" })).status == 200)
end

function numbered.oversleeping(ctx)
  ctx:sleep("1h")
end

function numbered.nap(ctx)
  ctx:sleep("150ms")
end

function numbered.quitting()
  os.exit(3)
end

function numbered.stepping(ctx)
  local first_attempt = ctx:step("first", function()
    return ctx.attempt
  end)
  assert(first_attempt == 1 and ctx.attempt == 2, "not yet")
end

function numbered.dependant(ctx, job)
  assert(ctx:inputs()[1] == job.input)
end

function numbered.waiting(ctx)
  ctx:progress(0.5, "until it is cancelled")
  ctx:sleep("1h")
end

function numbered.ignoring_cancel(ctx)
  ctx:progress(0.5, "until it is forced")
  while true do
  end
end

local tasks = {}

for name, body in pairs(numbered) do
  tasks[name] = function(ctx, job)
    if name == "snoozing" and os.time() <= job.sent_at then
      return moonq.snooze("400ms")
    end
    assert(job.padding == ("%08d"):format(job.number):rep(job.repeats), "the payload is corrupt")
    journal.note("ran", job.number, ctx.attempt, os.getenv("SOAK_PROCESS"), ffi.C.getpid(), name)
    body(ctx, job)
    journal.note("returned", job.number, ctx.attempt)
    return job.number
  end
end

function tasks.child(ctx, parent)
  journal.note("child", parent, ctx.id)
end

function tasks.handler(ctx, failed)
  journal.note("handled", failed.payload.number, ctx.id, failed.attempts, failed.error.kind)
end

-- For the jobs that have no number: ticks, and those whose watcher is killed.
function tasks.extra(ctx)
  journal.note("extra", ctx.id)
end

return tasks
