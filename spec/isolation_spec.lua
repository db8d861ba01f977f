local ffi = require("ffi")
local process = require("spec.support.process")
local project = require("spec.support.project")
local signal = require("posix.signal")
local stdlib = require("posix.stdlib")
local stuck = require("spec.support.stuck")
local support = require("spec.support")
local system = require("spec.support.system")

local ISOLATED = { default = { isolation = "process" } }
local WHO = [[local ffi = require("ffi") ffi.cdef("int getpid(void);")
  function tasks.who() return ffi.C.getpid() end ]]
local CASES = { "spec/cases/runaways/plain.lua", "spec/cases/crashes.lua" }
-- RUNAWAY_ROUNDS=200 makes a long run of it.
local ROUNDS = tonumber(os.getenv("RUNAWAY_ROUNDS")) or 3

local function open(body, configuration)
  configuration = configuration or {}
  configuration.queues = configuration.queues or ISOLATED
  return support.open(WHO .. (body or ""), configuration)
end

local function open_with_cases(workers)
  local scripts = { { name = "who.lua", source = support.script(WHO) }, unpack(CASES) }
  return open(nil, { workers = workers, scripts = scripts, limits = { memory = "16MiB" } })
end

local function submit_case(runtime, name, timeout)
  local kind = ({ spin = "timeout", stuck = "timeout", hog = "memory" })[name:match("^%a+")] or name:match("^%a+")
  return { name, kind, runtime:submit(name, nil, { timeout = kind == "timeout" and timeout or "1m" }) }
end

local function assert_ends_as_named(case)
  assert.same({ case[1], case[2] }, { case[1], support.outcome(case[3]).error.kind })
end

describe("isolation: process", function()
  -- A sanitizer would report the crashes that these children have on purpose.
  local SANITIZER_OPTIONS = { "ASAN_OPTIONS", "TSAN_OPTIONS" }
  local saved = {}
  setup(function()
    for _, name in ipairs(SANITIZER_OPTIONS) do
      saved[name] = os.getenv(name)
      stdlib.setenv(name, (saved[name] or "") .. ":handle_segv=0")
    end
  end)
  teardown(function()
    for _, name in ipairs(SANITIZER_OPTIONS) do
      stdlib.setenv(name, saved[name])
    end
  end)
  after_each(support.clean_up)

  it("keeps one child for job after job, and other queues in the host", function()
    local runtime = open(nil, { queues = { risky = { isolation = "process" } } })
    local child = support.run(runtime, "who", nil, { queue = "risky" }).result
    assert.same({ child }, system.children())
    assert.equal(child, support.run(runtime, "who", nil, { queue = "risky" }).result)
    assert.equal(require("posix.unistd").getpid(), support.run(runtime, "who").result)
    assert(runtime:close())
    assert.same({}, system.children())
  end)

  it("gives every outcome as a thread does", function()
    local body = [[
      function tasks.value(_, value) return value end
      function tasks.error() return nil, { code = 7, message = "no" } end
      function tasks.panic() error("boom") end
      function tasks.fatal() return nil, moonq.fatal("never") end
      function tasks.unfit() return print end
      function tasks.snooze() slept = not slept return slept and moonq.snooze(0) or "awake" end
      function tasks.retry(ctx) if ctx.attempt < 2 then error(moonq.retry("again", 0)) end return ctx.attempt end
      tasks.choosy = { run = function() error("x", 0) end,
        retry_if = function(failure, attempt) return failure.message == "x" and attempt < 2 end }]]
    local payload = { bytes = ("\0\255"):rep(3e5), big = 2LL ^ 60, list = require("moonq").array({}), [1.5] = false }
    local in_child, in_thread = open(body), open(body, { queues = {} })
    for _, task in ipairs({ "value", "error", "panic", "fatal", "unfit", "snooze", "retry", "choosy" }) do
      local outcomes = {}
      for i, runtime in ipairs({ in_thread, in_child }) do
        local job = support.run(runtime, task, payload, { retry = { count = 3, delay = 0 } })
        outcomes[i] = { task, job.state, job.attempts, job.result, job.error }
      end
      assert.same(outcomes[1], outcomes[2])
    end
  end)

  it("supports every method of ctx", function()
    local runtime = open(
      [[function tasks.double(_, number) return 2 * number end
      function tasks.gather(ctx) return { ctx.tag, ctx:inputs() } end
      function tasks.it(ctx)
        local stored = ctx:step("first", function() return ctx.attempt end)
        assert(ctx.attempt > 1, "once more")
        ctx:sleep("1ms")
        ctx:progress(0.25, "a quarter")
        local first = assert(ctx:enqueue("double", 1))
        local ids = assert(ctx:enqueue_many({
          { task = "double", payload = 2, name = "b" }, { task = "gather", after = { first, "b" } } }))
        local bytes, size = ctx:shared("map")
        return { fields = { ctx.id, ctx.task, ctx.queue, ctx.tag, ctx.scheduled_at }, stored = stored, last = ids[2],
          map = ffi.string(bytes + size - 3, 3), has_time = ctx:remaining() > 50 and ctx:remaining() <= 60,
          cancelled = ctx:cancelled(), refusals = { select(3, ctx:enqueue("missing")), (select(3, ctx:shared("x"))) },
          colour = moonq.settings.colour }
      end]],
      { settings = { colour = "blue" } }
    )
    for _, ending in ipairs({ "one", "two" }) do
      assert(runtime:share("map", ("."):rep(3e5) .. ending))
      local job = support.run(runtime, "it", nil, { tag = "t", timeout = "1m", retry = { count = 1, delay = 0 } })
      assert.same({
        fields = { job.id, "it", "default", "t", job.enqueued_at },
        stored = 1,
        last = job.result.last,
        map = ending,
        has_time = true,
        refusals = { "invalid", "not_found" },
        colour = "blue",
      }, job.result)
      assert.same({ fraction = 0.25, note = "a quarter" }, job.progress)
      assert.same({ "t", { 2, 4 } }, support.await_state(runtime, job.result.last, "done").result)
    end
  end)

  it("logs through the parent, and runs no script there if every queue is isolated", function()
    local result = support.command("batch --results", {
      ["moonq.yaml"] = "{scripts: [t.lua], workers: 1, log: {format: json}, queues: {default: {isolation: process}}}",
      ["t.lua"] = support.script([[print("loaded")
        moonq.on_start(function() print("started") end)
        moonq.on_stop(function() print("stopped") end)
        function tasks.it(ctx) ctx:log("warn", "hello", { n = 1 }) end]]),
    }, { input = '{"task": "it"}' })
    local entries = support.records((result.err:gsub("%f[^\n%z][^{][^\n]*", "")))
    assert.same({ "loaded", "started", "hello" }, { entries[1].message, entries[2].message, entries[3].message })
    assert.same({ "warn", "it", { n = 1 } }, { entries[3].level, entries[3].task, entries[3].fields })
    support.assert_contains("stopped", result.err)
  end)

  it("collects a job's garbage in the same child before the next job", function()
    local runtime = open([[
      local watched = setmetatable({}, { __mode = "v" })
      function tasks.litter() collectgarbage("stop") watched[1] = {} return ffi.C.getpid() end
      function tasks.look() return { ffi.C.getpid(), watched[1] == nil } end]])
    local child = support.run(runtime, "litter").result
    assert.same({ child, true }, support.run(runtime, "look").result)
  end)

  it("reads a module again that did not compile", function()
    local folder = process.folder({
      ["tasks.lua"] = support.script("function tasks.lazy() return (require('lazy')) end"),
      ["lazy.lua"] = "return )",
    })
    local runtime = open(nil, { scripts = { folder .. "/tasks.lua" }, lua = { path = { folder } } })
    support.assert_contains("lazy.lua:1", support.run(runtime, "lazy").error.message)
    process.write(folder .. "/lazy.lua", "return 'fixed'")
    assert.equal("fixed", support.run(runtime, "lazy").result)
  end)

  it("asks a task to stop before it kills, and keeps a child that stops by itself", function()
    local runtime = open("function tasks.polite(ctx) while not ctx:cancelled() do end end", {
      limits = { stop_grace = "1m" },
    })
    local child = support.run(runtime, "who").result
    assert.equal("timeout", support.run(runtime, "polite", nil, { timeout = "10ms" }).error.kind)
    assert.equal(child, support.run(runtime, "who").result)
  end)

  for _, script in ipairs(CASES) do
    for name in process.read(script):gmatch("\nfunction tasks%.([%w_]+)") do
      it("stops " .. name .. " at the cost of one job #full", function()
        local runtime = open_with_cases(1)
        local case, next_job = submit_case(runtime, name, "300ms"), runtime:submit("who")
        assert_ends_as_named(case)
        assert.same({ support.outcome(next_job).result }, system.children())
        assert.equal(0, runtime:stats().stuck)
      end)
    end
  end

  for _, how in ipairs({ "block", "spin" }) do
    it("kills a child whose C call will " .. how .. " at the cost of one job", function()
      local runtime = open("function tasks.stuck() " .. stuck.gate()[how] .. " end")
      local case, next_job = submit_case(runtime, "stuck", "100ms"), runtime:submit("who")
      assert_ends_as_named(case)
      assert.same({ support.outcome(next_job).result }, system.children())
      assert.equal(0, runtime:stats().stuck)
    end)
  end

  it("leaves no process, zombie or descriptor after crash upon crash #full", function()
    local before, kibibytes = support.resources()
    local runtime, cases = open_with_cases(2), {}
    for _ = 1, ROUNDS do
      for _, name in ipairs({ "crash_by_segfault", "timeout_in_finalizer", "memory_by_malloc" }) do
        cases[#cases + 1] = submit_case(runtime, name, "50ms")
      end
    end
    require("pl.tablex").foreachi(cases, assert_ends_as_named)
    assert.same({ 3 * ROUNDS, 0 }, { runtime:stats().failed, runtime:stats().stuck })
    assert(runtime:close())
    assert.same({}, system.children())
    support.assert_no_growth(before, kibibytes, 8 * 1024)
  end)

  it("reports the signal or the exit status of a crash, and does not retry the job", function()
    local runtime = open_with_cases(1)
    for task, expected in pairs({
      crash_by_segfault = { "the child process was ended by signal 11 (SIGSEGV)", { signal = 11 } },
      crash_by_os_exit = { "the child process exited with status 7", { status = 7 } },
      crash_by_rubbish = { "the child process wrote rubbish to its channel, and was killed" },
    }) do
      local job = support.run(runtime, task, nil, { retry = { count = 3 } })
      assert.same({ 1, expected }, { job.attempts, { job.error.message, job.error.data } })
    end
  end)

  it("survives garbage on its channel that looks like a message", function()
    local runtime = open_with_cases(2)
    math.randomseed(1)
    for type = 0, support.sanitized and 12 or 26 do
      local numbers = ffi.new("int64_t[6]", { 0x4d51c301 + 2LL ^ 32 * type, 32 })
      for i = 2, 5 do
        numbers[i] = ({ -2, 9, 2 ^ 40, 2 ^ 62 })[math.random(4)]
      end
      assert.equal("crash", support.run(runtime, "crash_by_rubbish", ffi.string(numbers, 48)).error.kind)
    end
    assert.equal("done", support.run(runtime, "who").state)
  end)

  it("ends the program of a child that is killed", function()
    local scene = project()
    local runtime = open([[function tasks.it(ctx, folder)
      ctx:exec({ "sh", "-c", "sleep 0.05; echo $$ >id; exec sleep 1000", cwd = folder }) end]])
    local future = runtime:submit("it", scene.folder)
    local program = scene:await_notes("id", 1)[1]
    signal.kill(system.children()[1], signal.SIGKILL)
    assert.same({ signal = 9 }, support.outcome(future).error.data)
    system.await_end(program)
  end)

  it("fails no job for a child that dies while it is idle", function()
    local runtime = open()
    local child = support.run(runtime, "who").result
    signal.kill(child, signal.SIGKILL)
    support.await(function()
      return not system.is_running(child) and #require("posix.dirent").dir("/proc/" .. child .. "/task") == 3
    end)
    local job = support.run(runtime, "who")
    assert.same({ "done", 1 }, { job.state, job.attempts })
  end)

  it("fails no job for a child that is killed before it has read that job", function()
    local runtime = open()
    local child = support.run(runtime, "who").result
    signal.kill(child, signal.SIGSTOP)
    require("posix.sys.wait").wait(child, require("posix.sys.wait").WUNTRACED)
    local future = runtime:submit("who")
    support.await_state(runtime, future.id, "running")
    signal.kill(child, signal.SIGKILL)
    assert.same({ "done", 1 }, { support.outcome(future).state, support.outcome(future).attempts })
  end)

  it("fails the job that allocated the memory, however quick it was", function()
    local runtime = open(
      [[ffi.cdef("void *malloc(size_t);")
      function tasks.leak(_, size) ffi.fill(ffi.C.malloc(size), size, 1) end]],
      { limits = { memory = "8MiB" } }
    )
    assert.equal("memory", support.run(runtime, "leak", 30e6).error.kind)
    for _ = 1, 40 do
      support.run(runtime, "leak", 2e6)
      assert.equal("done", support.run(runtime, "who").state)
    end
  end)

  it("leaves the signals of a shutdown to the parent", function()
    local runtime = open("function tasks.it() for _, number in ipairs({ 1, 2, 15 }) do ffi.C.raise(number) end end "
      .. "ffi.cdef('int raise(int);')")
    assert.equal("done", support.run(runtime, "it").state)
  end)

  it("has children that die with their parent, even in a loop", function()
    local scene = project(
      "queues: {default: {isolation: process}}",
      "function tasks.spin() note('starts', 1) while true do end end"
    )
    scene:command("enqueue spin")
    local worker = scene:start_worker("--workers 2")
    scene:await_notes("starts", 1)
    local children = system.children(worker.id)
    assert.equal(2, #children)
    worker:signal("SIGKILL")
    require("pl.tablex").foreachi(children, system.await_end)
  end)

  it("reloads, all or nothing, and gives a new child the modules of its generation", function()
    local folder = process.folder({
      ["tasks.lua"] = support.script([[function tasks.it() return require('word') end
        function tasks.die() os.exit() end]]),
      ["word.lua"] = "return 'old'",
    })
    local runtime = open(nil, { scripts = { folder .. "/tasks.lua" } })
    assert.equal("old", support.run(runtime, "it").result)
    process.write(folder .. "/word.lua", "return 'new'")
    assert.equal("crash", support.run(runtime, "die").error.kind)
    assert.equal("old", support.run(runtime, "it").result)
    assert(support.reload(runtime))
    assert.equal("new", support.run(runtime, "it").result)
    process.write(folder .. "/tasks.lua", "require('ffi').cast('volatile int *', 8)[0] = 1")
    support.assert_refused("invalid", "tasks.lua: the child process was ended by signal 11", support.reload(runtime))
    assert.equal("new", support.run(runtime, "it").result)
    support.assert_refused("invalid", "takes a restart", support.reload(runtime, { log = { level = "error" } }))
  end)

  it("keeps the sandbox", function()
    local configuration = { lua = { sandbox = true }, queues = ISOLATED }
    local job = support.run_body("return io.stdout", nil, nil, configuration)
    support.assert_contains("io is not available, because lua.sandbox is on", job.error.message)
  end)

  it("says what is wrong with the executable", function()
    for executable, part in pairs({
      ["no-such-moonq"] = 'cannot start "no-such-moonq": No such file or directory; set executable',
      ["/bin/false"] = "exited with status 1; executable must be the moonq command",
    }) do
      support.assert_refused("invalid", part, support.try_open("", { queues = ISOLATED, executable = executable }))
    end
    assert.same({}, system.children())
    assert.equal(2, support.command("--serve-parent").status)
  end)
end)
