local process = require("spec.support.process")
local support = require("spec.support")
local web = require("spec.support.web")

-- Tarantool cannot load a sanitized module.
if support.sanitized then
  return
end

local TARANTOOL = assert(os.getenv("TARANTOOL"), "run the specs with make test")

local PRELUDE = [[
  local fiber, json, moonq = require("fiber"), require("json"), require("moonq")
  local function open(configuration)
    configuration.scripts = configuration.scripts or { "tasks.lua" }
    configuration.workers = configuration.workers or 1
    configuration.log = { level = "error" }
    return assert(moonq.open(configuration))
  end
  local function run(runtime, ...) return assert(assert(runtime:submit(...)):wait("60s")) end
]]

local function start(source, tasks)
  local folder = process.folder({ ["host.lua"] = PRELUDE .. source, ["tasks.lua"] = support.script(tasks or "") })
  return process.start({ TARANTOOL, "host.lua" }, { folder = folder })
end

local function output_of(host)
  host:finish()
  assert.equal(0, host.status, host.out .. host.err)
  return host.out
end

-- `source` ends by returning a value, which comes back through JSON.
local function result_of(source, tasks)
  local host = start("print(json.encode((function() " .. source .. " end)())) os.exit(0)", tasks)
  return require("moonq").json.decode(output_of(host))
end

describe("moonq in Tarantool #full", function()
  after_each(support.clean_up)

  local kinds_by_script = {}
  for _, runaway in ipairs(require("spec.support.runaways").list()) do
    kinds_by_script[runaway.script] = kinds_by_script[runaway.script] or {}
    kinds_by_script[runaway.script][runaway.name] = runaway.kind
  end

  for path, expected in pairs(kinds_by_script) do
    it("stops each runaway of " .. path .. ", and goes on", function()
      local script = process.root .. "/" .. path
      local source = [[
        local runtime = open({ scripts = { %q, "tasks.lua" }, limits = { memory = "16MiB" } })
        local kinds = {}
        for name, kind in pairs(json.decode(%q)) do
          kinds[name] = run(runtime, name, nil, { timeout = kind == "memory" and "30s" or "10ms" }).error.kind
        end
        return { kinds, run(runtime, "healthy").result, runtime:stats().stuck, runtime:close() }]]
      assert.same(
        { expected, true, 0, true },
        result_of(source:format(script, require("moonq").json.encode(expected)), "tasks.healthy = jit.status")
      )
    end)
  end

  for _, store in ipairs({ "memory", "sqlite:jobs.db" }) do
    it("gives tasks all of ctx beside a database, from a fiber, on " .. store, function()
      local tasks = [[
        function tasks.double(ctx, number) return 2 * (number or ctx:inputs()[1]) end
        function tasks.all(ctx, url)
          ctx:log("debug", "begun", { id = ctx.id })
          ctx:progress(0.5)
          ctx:sleep("1ms")
          return {
            step = ctx:step("one", function() return 1 end),
            shared = require("ffi").string(ctx:shared("map")),
            exec = ctx:exec({ "sh", "-c", "echo out; exit 3" }).status,
            shell = { os.execute("exit 0") ~= nil, io.popen("echo piped"):read("*l") },
            http = assert(ctx:http({ url = url })).status,
            running = not ctx:cancelled() and ctx:remaining() > 0,
            child = ctx:enqueue_many({
              { task = "double", payload = 3, name = "first" },
              { task = "double", after = "first" },
            })[2],
          }
        end]]
      local source = [[
        box.cfg({ log_level = 2, wal_mode = "none" })
        local worker = fiber.new(function()
          local runtime = open({ store = %q })
          runtime:share("map", "bytes")
          local job = run(runtime, "all", %q)
          local result = assert(job.result, json.encode(job.error))
          assert(runtime:drain("60s"))
          result.child = runtime:job(result.child).result
          assert(runtime:reload(function(reloaded) result.reloaded = reloaded or false end))
          while result.reloaded == nil do runtime:poll() fiber.sleep(0.001) end
          assert(runtime:close())
          return result
        end)
        worker:set_joinable(true)
        local has_returned, result = worker:join()
        return has_returned and result or error(result)]]
      assert.same({
        step = 1,
        shared = "bytes",
        exec = 3,
        shell = { true, "piped" },
        http = 200,
        running = true,
        child = 12,
        reloaded = true,
      }, result_of(source:format(store, web.start() .. "/echo"), tasks))
    end)
  end

  it("runs and stops a task in a child process", function()
    local source = [[
      local runtime = open({ executable = %q, queues = { default = { isolation = "process" } } })
      return {
        run(runtime, "spin", nil, { timeout = "10ms" }).error.kind,
        run(runtime, "exit").error.kind,
        run(runtime, "echo", 7).result,
      }]]
    local tasks = [[
      function tasks.spin() while true do end end
      function tasks.exit() os.exit(3) end
      function tasks.echo(_, value) return value end]]
    assert.same({ "timeout", "crash", 7 }, result_of(source:format(process.moonq), tasks))
  end)

  it("lets other fibers run while one waits for a job as the manual shows", function()
    local example = assert(process.read("docs/reference/lua.md"):match("## In Tarantool.-```lua\n(.-)```"))
    local other_fiber = [[fiber.new(function() rt:share("go", "") end) ]]
    local source = example:gsub("squares%.lua", "tasks.lua"):gsub("print%(", other_fiber .. "%0")
    local tasks = [[
      function tasks.square(ctx, number)
        while not ctx:shared("go") do ctx:sleep("1ms") end
        return number * number
      end]]
    assert.equal("9\n", output_of(start(source .. "os.exit(0)", tasks)))
  end)

  it("runs the jobs of moonq.testing from any fiber", function()
    local source = [[
      local runtime = require("moonq.testing").open({ scripts = { "tasks.lua" } })
      local states = {}
      for _ = 1, 100 do
        fiber.create(function()
          states[runtime:run("allocate").state] = true
          fiber.sleep(600)
        end)
      end
      return states]]
    assert.same({ done = true }, result_of(source, "function tasks.allocate() return {} end"))
  end)

  it("stores box.NULL as null", function()
    local source = [[return run(open({}), "it", json.decode('{"key": null}')).result]]
    assert.is_true(result_of(source, "function tasks.it(_, payload) return payload.key == moonq.null end"))
  end)

  it("finishes its jobs when Tarantool's shutdown closes it", function()
    local source = [[
      box.cfg({ log_level = 2, wal_mode = "none" })
      local runtime = open({})
      box.ctl.on_shutdown(function() runtime:close() end)
      runtime:submit("slow"):on_finish(function(job) print(job.state) end)
      os.exit(0)]]
    assert.equal("done\n", output_of(start(source, 'function tasks.slow(ctx) ctx:sleep("20ms") end')))
  end)

  for ending, code in pairs({ ["calls os.exit"] = "os.exit(0)", ["gets SIGTERM"] = "fiber.sleep(600)" }) do
    it("lets Tarantool end in the middle of jobs when it " .. ending, function()
      local host = start(
        [[box.cfg({ log_level = 2, wal_mode = "none" })
        local runtime = open({ workers = 2 })
        local id = runtime:enqueue("spin")
        while not runtime:job(id).progress do fiber.sleep(0.001) end
        for _ = 1, 1000 do runtime:submit("nothing"):on_finish(error) end
        print("leaving") io.stdout:flush() ]] .. code,
        "function tasks.spin(ctx) ctx:progress(0) while true do end end function tasks.nothing() end"
      )
      host:await("out", "leaving")
      if ending == "gets SIGTERM" then
        host:signal("SIGTERM")
      end
      assert.equal("leaving\n", output_of(host))
    end)
  end
end)
