local moonq = require("moonq")
local process = require("spec.support.process")
local support = require("spec.support")

local assert_refused, outcome, run = support.assert_refused, support.outcome, support.run

local TASKS = [[
  local ffi = require("ffi")
  function tasks.echo(_, value) return value end
  function tasks.spin(ctx) ctx:progress(0) while true do end end
  function tasks.read(ctx, name)
    local bytes, size, code = ctx:shared(name)
    return bytes and ffi.string(bytes, size) or code
  end
  function tasks.write(ctx) ctx:shared("map")[0] = 1 end
  function tasks.hold(ctx)
    local bytes, size = ctx:shared("map")
    ctx:progress(0)
    while not ctx:shared("go") do ctx:sleep("1ms") end
    return { bytes and ffi.string(bytes, size), tasks.read(ctx, "map") }
  end]]

describe("an embedded runtime", function()
  local runtime

  before_each(function()
    runtime = support.open(TASKS)
  end)
  after_each(support.clean_up)

  local function await_stats(workers, busy)
    support.await(function()
      local stats = runtime:stats()
      return stats.workers == workers and stats.busy == busy
    end)
  end

  describe("with shared bytes", function()
    it("lets tasks read them and not write them", function()
      assert(runtime:share("map", "a\0b"))
      assert(runtime:share("empty", ""))
      assert.same({ "a\0b", "" }, { run(runtime, "read", "map").result, run(runtime, "read", "empty").result })
      support.assert_contains("constant location", run(runtime, "write").error.message)
    end)

    it("keeps them unchanged during an attempt, even if the host replaces or removes them", function()
      runtime:share("map", "first")
      local held_job = runtime:submit("hold")
      support.await_progress(runtime, held_job.id)
      runtime:share("map", "second")
      runtime:share("go", "")
      assert.same({ "first", "first" }, outcome(held_job).result)
      assert.equal("second", run(runtime, "read", "map").result)
      runtime:share("map", nil)
      assert.equal("not_found", run(runtime, "read", "map").result)
    end)
  end)

  describe("that is resized", function()
    it("runs that many jobs at once, and lets those that are running finish", function()
      for _ = 1, 6 do
        runtime:enqueue("hold")
      end
      assert(runtime:resize(4))
      await_stats(4, 4)
      assert(runtime:resize(2))
      runtime:share("go", "")
      assert(runtime:drain(support.timeout))
      assert.equal(6, runtime:stats().succeeded)
      await_stats(2, 0)
    end)

    it("keeps its jobs with no workers, and runs them when it has some again", function()
      assert(runtime:resize(0))
      await_stats(0, 0)
      local future = runtime:submit("echo", 1)
      assert.equal("ready", runtime:job(future.id).state)
      assert(runtime:resize(1))
      assert.equal(1, outcome(future).result)
    end)

    it("turns a client into a worker, with on_start", function()
      local client = support.open(
        "moonq.on_start(function() ready = true end) function tasks.it() return ready end",
        { workers = 0 }
      )
      assert(client:resize(1))
      assert.is_true(run(client, "it").result)
    end)

    it("loses no job and leaks no thread, over and over under load", function()
      local before, kibibytes = support.resources()
      math.randomseed(2)
      for _ = 1, 300 do
        for _ = 1, 50 do
          runtime:enqueue("echo")
        end
        assert(runtime:resize(math.random(0, 6)))
      end
      assert(runtime:resize(1))
      assert(runtime:drain(support.timeout))
      assert.equal(15000, runtime:stats().succeeded)
      support.assert_no_growth(before, kibibytes, 32 * 1024)
    end)

    it("refuses more than the limit", function()
      assert_refused("invalid", "limit of 1024", runtime:resize(1025))
    end)
  end)

  it("has a descriptor that is readable exactly while a callback is due", function()
    local poll = require("posix.poll")
    local future = runtime:submit("echo")
    outcome(future)
    assert.equal(0, poll.rpoll(runtime:fd(), 0))
    future:on_finish(type)
    assert.equal(1, poll.rpoll(runtime:fd(), 0))
    assert.same({ 1, 0 }, { runtime:poll("1s"), (poll.rpoll(runtime:fd(), 0)) })
  end)

  it("is not disturbed by another runtime that stops a loop, reloads and closes", function()
    local other = support.open(TASKS, { limits = { stop_signal = "SIGRTMIN+1" } })
    local same_signal = support.open(TASKS)
    runtime:share("map", "mine")
    local held_job = runtime:submit("hold")
    for _, neighbour in ipairs({ other, same_signal }) do
      assert.equal("not_found", run(neighbour, "read", "map").result)
      assert_refused("not_found", "no job", neighbour:job(held_job.id))
      assert.equal("timeout", run(neighbour, "spin", nil, { timeout = "5ms" }).error.kind)
      assert(support.reload(neighbour))
      assert(neighbour:close())
    end
    runtime:share("go", "")
    assert.same({ { "mine", "mine" }, 1 }, { outcome(held_job).result, runtime:stats().submitted })
    assert.equal("timeout", run(runtime, "spin", nil, { timeout = "5ms" }).error.kind)
  end)

  it("leaks no thread, descriptor or memory in 1,000 cycles of open and close #full", function()
    local configuration = { workers = 2, scripts = { { name = "tasks.lua", source = support.script(TASKS) } } }
    local function cycle(count)
      for _ = 1, count do
        local brief = assert(moonq.open(configuration))
        assert(brief:fd() and brief:share("map", "bytes") and brief:submit("read", "map"):on_finish(type))
        assert(brief:close())
        collectgarbage("step", 64) -- the future lasts until it is collected
      end
      return support.resources()
    end
    local before, kibibytes = cycle(100)
    cycle(support.sanitized and 100 or 1000)
    support.assert_no_growth(before, kibibytes, 1024)
  end)

  for ending, code in pairs({
    ["runs off its end"] = "",
    ["calls os.exit"] = "os.exit(0)",
    ["calls os.exit and closes its state"] = "os.exit(0, true)",
    ["drops the runtime"] = "runtime = nil collectgarbage()",
  }) do
    it("lets its host exit without close, in the middle of jobs and a reload, when it " .. ending, function()
      local host = process.run_lua(
        [[local configuration = { workers = 3, scripts = { "tasks.lua" }, log = { level = "error" } }
        local runtime = assert(require("moonq").open(configuration))
        local id = runtime:enqueue("spin")
        while not runtime:job(id).progress do end
        for i = 1, 1000 do runtime:submit("echo", i):on_finish(error) end
        runtime:reload(error)
        io.write("leaving") ]] .. code,
        { ["tasks.lua"] = support.script(TASKS) },
        -- Leaving threads is the point, and so is leaving memory where the state is never closed.
        { TSAN_OPTIONS = "report_thread_leaks=0", LSAN_OPTIONS = code == "os.exit(0)" and "detect_leaks=0" or nil }
      )
      assert.same({ "leaving", "" }, { host.out, process.without_stack_warning(host.err) })
    end)
  end
end)
