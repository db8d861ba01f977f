-- The command as a container runs it, in namespaces of its own.
local process = require("spec.support.process")
local project = require("spec.support.project")
local signal = require("posix.signal")
local support = require("spec.support")
local system = require("spec.support.system")

local TASKS = [[
  function tasks.overrun(ctx)
    return (select(3, ctx:exec({ "sh", "-c", "sleep 1000 & sleep 1000", timeout = "30ms" })))
  end
  function tasks.exec(ctx) return assert(ctx:exec({ "sh", "-c", "true & exit 3" })).status end
  function tasks.plain(ctx) assert(ctx:exec({ "true" })) end
  function tasks.leave() os.execute("sleep 1000 &") end
  function tasks.execute() return os.execute("true & exit 3") end
  function tasks.system()
    ffi.cdef("int system(const char *);")
    return ffi.C.system("true & exit 3") / 256
  end]]

local function unshare(...)
  return { "unshare", "--map-root-user", "--mount", ... }
end

describe("the command as process 1 #full", function()
  after_each(support.clean_up)

  for _, isolation in ipairs({ "thread", "process" }) do
    it("reaps orphans, and leaves each task in a " .. isolation .. " the status of its own programs", function()
      local scene = project(("store: memory\nworkers: 2\nqueues: {default: {isolation: %s}}"):format(isolation), TASKS)
      local command = unshare("--pid", "--kill-child", "--mount-proc", process.moonq, "batch", "--ordered")
      local batch = process.start(command, { folder = scene.folder, input = true })
      local round = '{"task": "overrun"}\n{"task": "exec"}\n{"task": "execute"}\n{"task": "system"}\n'
      batch:send(round:rep(10))
      support.await(function()
        batch:read(10)
        return select(2, batch.out:gsub("\n", "")) == 40
      end)
      local expected = { "timeout", 3, (os.execute("exit 3")), 3 }
      for index, record in ipairs(support.records(batch.out)) do
        assert.equal(expected[(index - 1) % 4 + 1], record.result)
      end
      local first = system.children(batch.id)[1]
      support.await(function()
        return #system.children(first) == (isolation == "process" and 2 or 0)
      end)
      signal.kill(first, signal.SIGTERM)
      batch:await("err", "interrupted")
      assert.equal(128 + signal.SIGTERM, batch:finish().status)
    end)
  end

  it("keeps no descriptor for background processes that have ended", function()
    local scene = project("store: memory\nworkers: 1", TASKS)
    local command = unshare("--pid", "--kill-child", "--mount-proc", process.moonq, "batch")
    local batch = process.start(command, { folder = scene.folder, input = true })
    local function run(task)
      batch.out = ""
      batch:send(('{"task": "%s"}\n'):format(task))
      batch:await("out", '"done".*\n')
    end
    run("plain")
    local first = system.children(batch.id)[1]
    local before = system.count_descriptors(first)
    for _ = 1, 5 do
      run("leave")
    end
    assert.is_true(system.count_descriptors(first) > before)
    for _, orphan in ipairs(system.children(first)) do
      signal.kill(orphan, signal.SIGKILL)
    end
    support.await(function()
      return #system.children(first) == 0
    end)
    run("plain")
    assert.equal(before, system.count_descriptors(first))
  end)
end)

describe("workers: auto #full", function()
  after_each(support.clean_up)

  it("counts a CPU quota", function()
    local scene = project("store: memory\nworkers: auto")
    scene:write("groups/cpu.max", "50000 100000\n")
    scene:write("groups/cpu/cpu.cfs_quota_us", "50000\n")
    scene:write("groups/cpu/cpu.cfs_period_us", "100000\n")
    local script = 'mount --rbind groups /sys/fs/cgroup && exec "$0" run --until-idle'
    local result = process.run(unshare("sh", "-c", script, process.moonq), { folder = scene.folder })
    support.assert_contains("running with 1 worker\n", result.err)
  end)
end)
