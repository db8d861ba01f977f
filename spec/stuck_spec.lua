local api = require("spec.support.api")
local process = require("spec.support.process")
local socket = require("posix.sys.socket")
local stuck = require("spec.support.stuck")
local support = require("spec.support")

describe("a worker that is stuck #full", function()
  after_each(api.clean_up)

  local PRELUDE = [[
    local moonq = require("moonq")
    local function open(limits)
      return assert(moonq.open({ workers = 1, limits = limits, defaults = { timeout = "50ms" },
        scripts = { "tasks.lua", { name = "healthy.lua", source = "return { healthy = function() end }" } } }))
    end
    -- On a busy machine a task can be stopped before it has come to the place where it gets stuck.
    local function run_until_stuck(runtime, task, options)
      local job
      repeat job = runtime:submit(task, nil, options):wait() until runtime:stats().stuck > 0
      return job
    end
    local function open_gate() io.open(os.getenv("GATE"), "w"):close() end
    local function close_gate() assert(os.remove(os.getenv("GATE"))) end
    local function threads() return #require("posix.dirent").dir("/proc/self/task") end
    -- A thread that has been abandoned gets a core only when nothing else wants it.
    local function await_threads(count)
      while threads() > count do require("posix.poll").poll({}, 1) end
    end
  ]]

  local gate
  before_each(function()
    gate = stuck.gate()
  end)

  local function run_host(tasks, source)
    return process.run_lua(PRELUDE .. source, { ["tasks.lua"] = support.script(tasks) }, { GATE = gate.path })
  end

  local function gated_tasks()
    return ([[function tasks.gated() %s while true do end end
      tasks.picky = { run = tasks.gated, retry_if = function(err) return err.kind ~= "timeout" end }
    ]]):format(gate.block)
  end

  local RUN_IT_AND_ANOTHER = [[
    print(run_until_stuck(runtime, "it").error.kind, runtime:submit("healthy", nil, { timeout = 60 }):wait().state)
    print(runtime:stats().workers, runtime:stats().stuck)]]

  for _, how in ipairs({ "block", "spin" }) do
    it("in a C call that will " .. how .. " is abandoned, the queue goes on, and the host can exit", function()
      local tasks = "function tasks.it() " .. gate[how] .. " end"
      local host = run_host(tasks, "local runtime = open()" .. RUN_IT_AND_ANOTHER)
      assert.equal("timeout\tdone\n1\t1\n", host.out)
      support.assert_contains("a worker is stuck", host.err)
    end)
  end

  it("blocks drain and close, and cleans up if it returns, even after close", function()
    local host = run_host(
      gated_tasks(),
      [[local runtime = open()
      local at_rest = threads()
      print(run_until_stuck(runtime, "picky", { tag = "t", retry = { count = 3 } }).attempts)
      print(select(3, runtime:drain("1ms", { tag = "t" })), runtime:drain(0, { tag = "other" }))
      open_gate()
      print(runtime:drain(60, { tag = "t" }), runtime:stats().stuck)
      close_gate()
      run_until_stuck(runtime, "gated")
      print((select(3, runtime:close())))
      open_gate()
      -- The worker's, the watchdog's and the log's.
      await_threads(at_rest - 3)]]
    )
    assert.equal("1\ntimeout\ttrue\ntrue\t0\ntimeout\n", host.out)
  end)

  it("is not replaced past limits.stuck, until one returns", function()
    local host = run_host(
      gated_tasks(),
      [[local runtime = open({ stuck = 0, stuck_wait = "50ms" })
      local at_rest = threads()
      print(run_until_stuck(runtime, "gated").error.kind)
      local waiting = runtime:submit("healthy", nil, { timeout = 60 })
      print(runtime:stats().workers, (select(3, waiting:wait())))
      open_gate()
      print(waiting:wait(60).state)
      await_threads(at_rest)]]
    )
    assert.equal("timeout\n0\tunavailable\ndone\n", host.out)
    support.assert_contains("more than limits.stuck (0)", host.err)
  end)

  for _, load in ipairs({ "500ms", "none" }) do
    it("in a finalizer, as its state is replaced, has its job recorded with limits.load " .. load, function()
      local host = run_host(
        ([[function tasks.it()
          local ffi = require("ffi")
          ffi.cdef("void stuck_block(const char *);")
          ffi.load(%q, true)
          guard = ffi.gc(ffi.new("char[?]", 4096, %q), ffi.C.stuck_block)
          while true do end
        end]]):format(stuck.library, gate.folder),
        ("local runtime = open({ load = %q })"):format(load) .. RUN_IT_AND_ANOTHER
      )
      assert.equal("timeout\tdone\n1\t1\n", host.out)
    end)
  end

  it("has had a second of processor time, however little of a core it gets", function()
    local gates = { gate, stuck.gate() }
    local tasks = ("function tasks.one() %s end function tasks.two() %s end"):format(gates[1].spin, gates[2].spin)
    local server = api.start({ tasks = tasks, workers = 2 })
    local id = tostring(server.worker.id)
    local core = process.read("/proc/" .. id .. "/status"):match("Cpus_allowed_list:%s*(%d+)")
    assert.equal(0, process.run({ "taskset", "--all-tasks", "--cpu-list", "--pid", core, id }).status)
    local function processor_seconds()
      local user, system = process.read("/proc/" .. id .. "/stat"):match(".*%)" .. (" %S+"):rep(11) .. " (%d+) (%d+)")
      return (user + system) / require("posix.unistd").sysconf(require("posix.unistd")._SC_CLK_TCK)
    end
    server:post("/v1/jobs", { { task = "one" }, { task = "two" } })
    support.await(function()
      return gates[1]:is_entered() and gates[2]:is_entered()
    end)
    local before = processor_seconds()
    server:post("/v1/jobs/cancel?all=true")
    server.worker:await("err", "a worker is stuck.*a worker is stuck")
    -- The readings are in whole ticks.
    assert.is_true(processor_seconds() - before >= 2 - 0.05)
  end)

  it("while it loads names its script", function()
    local files = { ["slow.lua"] = gate.block, ["moonq.yaml"] = "limits: {load: 50ms}" }
    local check = support.command("check --script slow.lua", files)
    assert.equal(2, check.status)
    support.assert_contains("slow.lua: loading did not end within limits.load (50ms)", check.err)
  end)
end)

describe("while every worker is stuck #full", function()
  local gate
  before_each(function()
    gate = stuck.gate()
  end)
  after_each(api.clean_up)

  local LIMITS = "limits: {stuck: 0}\n"

  -- A cancel stops the task only once it is known to be in C.
  local function stick_worker(server)
    local id = server:enqueue({ task = "query" })
    support.await(function()
      return gate:is_entered()
    end)
    server:post("/v1/jobs/" .. id .. "/cancel")
    server.worker:await("err", "no worker is left")
    server:await(id, "cancelled")
  end

  local function start(store, yaml)
    local tasks = "function tasks.query() " .. gate.block .. " end"
    return api.start({ store = store, tasks = tasks, yaml = yaml or LIMITS })
  end

  it("moonq run is unhealthy, accepts jobs and reloads, and goes on when a worker returns", function()
    local manager, path = assert(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM, 0)), process.folder() .. "/notify"
    assert(socket.bind(manager, { family = socket.AF_UNIX, path = path }))
    finally(function()
      require("posix.unistd").close(manager)
    end)
    local function await_notice(text)
      repeat
        assert(require("posix.poll").rpoll(manager, support.timeout * 1000) == 1)
      until socket.recv(manager, 256) == text
    end
    require("posix.stdlib").setenv("NOTIFY_SOCKET", path)
    local server = start("memory", "limits: {stuck: 0, stuck_wait: 0}")
    require("posix.stdlib").setenv("NOTIFY_SOCKET", nil)

    stick_worker(server)
    await_notice("STATUS=every worker is stuck; jobs wait until one returns")
    server:assert_refuses("503 unavailable", "no worker is left: 1 stuck", "GET", "/healthz")
    assert.same({ 0, 1 }, { server:metrics().workers, server:metrics().stuck_workers })
    local id = server:enqueue({ task = "echo" })
    server.project:write("tasks.lua", "return { echo = function() return 'new' end }")
    server.worker:signal("SIGHUP")
    server.worker:await("err", "reloaded")
    assert.equal("ready", server:get("/v1/jobs/" .. id).state)

    gate:open()
    assert.equal("new", server:await(id, "done").result)
    await_notice("STATUS=")
    server:get("/healthz")
    server.worker:await("err", "a stuck worker has returned.*a worker is taking jobs again")
    server.worker:signal("SIGTERM")
    assert.equal(0, server.worker:finish().status)
  end)

  for _, store in ipairs({ "sqlite", "redis" }) do
    it("another process gets the jobs in " .. store .. ", and SIGTERM ends moonq run at once", function()
      local server = start(store, "limits: {stuck: 0, stuck_wait: none, shutdown_grace: none}")
      stick_worker(server)
      local id = server:enqueue({ task = "echo" })
      assert.equal(1, server:start_another():await(id, "done").attempts)
      server.worker:signal("SIGTERM")
      support.assert_exited(1, "1 stuck worker is still running", server.worker:finish())
    end)
  end

  it("a schedule fires, and its job runs when a worker returns", function()
    local server = start("redis", LIMITS .. "schedules: {tick: {task: echo, every: 1s}}")
    stick_worker(server)
    local waiting = support.await(function()
      return server:get("/v1/jobs?state=ready").jobs[1]
    end)
    assert.equal("echo", waiting.task)
    gate:open()
    assert.equal(1, server:await(waiting.id, "done").attempts)
  end)

  it("a shutdown runs the jobs in memory if a worker returns within the grace", function()
    local server = start("memory")
    stick_worker(server)
    server:enqueue({ task = "echo" })
    server.worker:signal("SIGTERM")
    server.worker:await("err", "shutting down")
    gate:open()
    support.assert_exited(0, "1 done, 0 failed, 1 cancelled", server.worker:finish())
  end)

  it("a shutdown without a limit to its grace ends after limits.stuck_wait", function()
    local server = start("memory", "limits: {stuck: 0, stuck_wait: 200ms, shutdown_grace: none}")
    stick_worker(server)
    server:enqueue({ task = "echo" })
    server.worker:signal("SIGTERM")
    support.assert_exited(1, "0 done, 0 failed, 2 cancelled", server.worker:finish())
  end)

  it("moonq batch keeps its jobs, and runs them when a worker returns", function()
    local files = { ["moonq.yaml"] = LIMITS }
    files["tasks.lua"] = support.script("function tasks.query() " .. gate.block .. " end function tasks.echo() end")
    local input = '{"task": "query", "timeout": "300ms"}\n' .. ('{"task": "echo"}\n'):rep(3)
    local batch = support.start_command("batch --script tasks.lua --workers 1", files, { input = input })
    batch:await("err", "no worker is left")
    gate:open()
    support.assert_exited(1, "3 done, 1 failed, 0 cancelled", batch:finish())
  end)

  it("a new worker does not count while on_start gets stuck, until one has started", function()
    local tasks = ([[function tasks.spin() note("slow") while true do end end
      moonq.on_start(function() if exists("slow") then %s end end)]]):format(gate.block)
    local server = api.start({ tasks = tasks, yaml = "limits: {load: 1s, stuck: 100}" })
    local id = server:enqueue({ task = "spin" })
    server.project:await_notes("slow", 1)
    server:post("/v1/jobs/" .. id .. "/cancel")
    server.worker:await("err", "no worker is left")
    server:assert_refuses("503 unavailable", "stuck in loading or in on_start", "GET", "/healthz")
    local waiting = server:enqueue({ task = "echo" })
    gate:open()
    server:await(waiting, "done")
    server:get("/healthz")
  end)

  it("a wait without a timeout goes on until a worker returns", function()
    local runtime = support.open("function tasks.query() " .. gate.block .. " end function tasks.echo() end", {
      limits = { stuck = 0 },
    })
    local query = runtime:submit("query")
    support.await(function()
      return gate:is_entered()
    end)
    query:cancel()
    assert.same({ "cancelled", 0 }, { support.outcome(query).state, runtime:stats().workers })
    local waiting = runtime:submit("echo")
    -- The gate opens once this thread is asleep, which it is only in the wait.
    local id = require("posix.unistd").getpid()
    local script = "until grep -q ') S' /proc/%d/stat; do sleep 0.01; done; touch %s"
    local opener = process.start({ "sh", "-c", script:format(id, gate.path) })
    assert.equal("done", assert(waiting:wait()).state)
    opener:finish()
  end)
end)
