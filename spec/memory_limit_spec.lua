local process = require("spec.support.process")
local support = require("spec.support")

describe("the memory limit", function()
  after_each(support.clean_up)

  local TASKS = [[
    function tasks.churn(_, live_mebibytes)
      local live = {}
      while collectgarbage("count") < live_mebibytes * 1024 do
        for _ = 1, 1000 do live[#live + 1] = ("x"):rep(500) .. #live end
        collectgarbage()
      end
      for i = 1, 1e6 do garbage = { i, i, i, i } end
    end
    function tasks.large() return #("x"):rep(4e6) end
    function tasks.stop_collector() collectgarbage("stop") end]]

  it("is not reached by garbage, even beside live data of three quarters of the limit", function()
    local runtime = support.open(TASKS, { limits = { memory = "16MiB" } })
    assert.is_nil(support.run(runtime, "churn", 12).error)
  end)

  it("charges no job for what an earlier one left behind", function()
    local runtime = support.open(TASKS, { limits = { memory = "16MiB" } })
    support.run(runtime, "churn", 12)
    assert.is_nil(support.run(runtime, "large").error)
    support.run(runtime, "stop_collector")
    assert.is_nil(support.run(runtime, "churn", 0).error)
  end)

  it("refuses a large allocation in compiled code, and the state can still clean up", function()
    local path = process.folder() .. "/stopped"
    local runtime = support.open(
      [[moonq.on_stop(function() io.open(moonq.settings.path, "a"):write(tostring(turns)):close() end)
      function tasks.it()
        for i = 1, 1000 do turns = i; last = ("x"):rep(i < 1000 and 1 or 1e9) end
      end]],
      { limits = { memory = "16MiB" }, settings = { path = path } }
    )
    assert.equal("memory", support.run(runtime, "it").error.kind)
    assert.equal("1000", process.read(path))
  end)

  it("fails a job whose payload does not fit, and the next one succeeds", function()
    local runtime = support.open("function tasks.count(_, list) return #list end", { limits = { memory = "2MiB" } })
    local payload = {}
    for index = 1, 100000 do
      payload[index] = {}
    end
    assert.equal("memory", support.run(runtime, "count", payload).error.kind)
    assert.equal(1, support.run(runtime, "count", { 1 }).result)
  end)

  it("stops a recursion through coroutines before it overflows the stack of a test's own thread", function()
    local host = process.run_lua(
      [[local runtime = require("moonq.testing").open({ scripts = { "tasks.lua" } })
      print(runtime:run("recur").error.kind)
      runtime:close()]],
      { ["tasks.lua"] = support.script("function tasks.recur() coroutine.wrap(tasks.recur)() end") }
    )
    assert.equal("memory\n", host.out, host.err)
  end)

  -- A sanitizer needs far more address space than this.
  if not support.sanitized then
    it("is not blamed when the process runs out of memory first", function()
      local folder = process.folder({
        ["moonq.yaml"] = "scripts: [tasks.lua]\nworkers: 1\nlimits: {memory: 4GiB}",
        ["tasks.lua"] = support.script([[function tasks.healthy() end
          function tasks.hog() for i = 1, 1000 do last = ("x"):rep(i < 1000 and 1 or 1.5e9) end end]]),
      })
      local batch = process.run(
        { "sh", "-c", 'ulimit -v 1000000 && exec "$0" batch', process.moonq },
        { folder = folder, input = '{"task": "hog"}\n{"task": "healthy"}\n' }
      )
      local jobs = support.records(batch.out)
      support.assert_contains("the process ran out of memory", jobs[1].error.message)
      assert.same({ "memory", "done" }, { jobs[1].error.kind, jobs[2].state })
    end)
  end

  it("survives hoarding of many shapes, wherever the limit falls #full", function()
    local hoard = { name = "hoard.lua", source = process.read("spec/cases/hoard.lua") }
    -- HOARD_SEEDS=1000 makes a long run of it.
    for seed = 1, tonumber(os.getenv("HOARD_SEEDS")) or 5 do
      math.randomseed(seed)
      local runtime = support.open(nil, { scripts = { hoard }, limits = { memory = math.random(1100, 2000) .. "KiB" } })
      for job = seed * 10, seed * 10 + 9 do
        assert.same({ job, "memory" }, { job, support.run(runtime, "hoard", job).error.kind })
      end
      assert.equal(0, runtime:stats().stuck)
      runtime:close()
    end
  end)
end)
