local process = require("spec.support.process")
local stuck = require("spec.support.stuck")
local support = require("spec.support")

describe("a worker that is stuck #full", function()
  after_each(support.clean_up)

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
      [[local runtime = open({ stuck = 0 })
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

  it("while it loads names its script", function()
    local files = { ["slow.lua"] = gate.block, ["moonq.yaml"] = "limits: {load: 50ms}" }
    local check = support.command("check --script slow.lua", files)
    assert.equal(2, check.status)
    support.assert_contains("slow.lua: loading did not end within limits.load (50ms)", check.err)
  end)
end)
