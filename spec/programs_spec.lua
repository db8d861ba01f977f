-- What holds for every program that a task starts, whether by ctx:exec, os.execute or io.popen.
local process = require("spec.support.process")
local project = require("spec.support.project")
local signal = require("posix.signal")
local support = require("spec.support")
local system = require("spec.support.system")

local TASKS = [[
  function tasks.exec(ctx, script) return assert(ctx:exec({ "sh", "-c", script })).status end
  function tasks.execute(_, script) return os.execute(script) end
  function tasks.popen(_, script) return assert(io.popen(script)):close() end]]
local WAYS = { "exec", "execute", "popen" }

-- A shell, its child and its grandchild note their ids. All three ignore SIGTERM.
local FAMILY = [[trap '' TERM HUP IO; echo $$ >>ids; sh -c 'echo $$ >>ids; sleep 1000 & echo $! >>ids; wait' & wait]]

local function batch_input(script)
  local lines = {}
  for index, way in ipairs(WAYS) do
    lines[index] = require("dkjson").encode({ task = way, payload = script }) .. "\n"
  end
  return table.concat(lines)
end

local function assert_all_end(ids)
  local ended, problem = pcall(require("pl.tablex").foreachi, ids, system.await_end)
  for _, id in ipairs(ended and {} or ids) do
    if system.is_running(id) then
      signal.kill(tonumber(id), signal.SIGKILL)
    end
  end
  assert(ended, problem)
end

for _, isolation in ipairs({ "thread", "process" }) do
  describe("the programs of a task in a " .. isolation, function()
    local scene

    before_each(function()
      scene = project(("store: memory\nworkers: 3\nqueues: {default: {isolation: %s}}"):format(isolation), TASKS)
    end)
    after_each(support.clean_up)

    it("die with their whole groups when the command is killed", function()
      local batch = scene:start("batch", { input = batch_input(FAMILY) })
      local ids = scene:await_notes("ids", 3 * #WAYS)
      batch:signal("SIGKILL")
      assert_all_end(ids)
    end)

    it("die with a host that is killed, though a fork of that host lives on", function()
      scene:write("host.lua", ([[
        local unistd = require("posix.unistd")
        local runtime = assert(require("moonq").open("moonq.yaml"))
        for _, way in ipairs({ "exec", "execute", "popen" }) do runtime:submit(way, %q) end
        unistd.read(0, 1)
        if unistd.fork() ~= 0 then io.stderr:write("forked\n") end
        unistd.read(0, 1)
        unistd._exit(0)]]):format(FAMILY))
      local host = process.start({ process.interpreter, "host.lua" }, { folder = scene.folder, input = true })
      local ids = scene:await_notes("ids", 3 * #WAYS)
      host:send("\n")
      host:await("err", "forked")
      host:signal("SIGKILL")
      assert_all_end(ids)
    end)

    it("leave background processes running until moonq ends", function()
      local batch = scene:start("batch", { input = true })
      batch:send(batch_input("sleep 1000 >/dev/null 2>&1 & echo $! >>ids"))
      batch:await("out", ('"done".*'):rep(#WAYS))
      local ids = scene:notes("ids")
      assert.same({ true, true, true }, require("pl.tablex").imap(system.is_running, ids))
      batch:signal("SIGKILL")
      assert_all_end(ids)
    end)

    it("get the limit on descriptors that the command had before it raised its own", function()
      local script = "echo $(ulimit -Sn) >>limits"
      local command = { "sh", "-c", 'ulimit -Sn 200 && ulimit -Hn 900 && exec "$0" batch', process.moonq }
      local batch = process.start(command, { folder = scene.folder, input = true })
      batch:send(batch_input(script))
      assert.same({ "200", "200", "200" }, scene:await_notes("limits", #WAYS))
      assert.matches("open files%s+900%s+900", process.read("/proc/" .. batch.id .. "/limits"))
    end)

    it("report their exit statuses to a command that was started with SIGCHLD ignored", function()
      local command = { "env", "--ignore-signal=CHLD", process.moonq, "batch", "--results", "--ordered" }
      local batch = process.run(command, { folder = scene.folder, input = batch_input("exit 3") })
      assert.same({ 0, "3" }, { batch.status, batch.out:match("[^\n]*") })
    end)

    it("do not inherit the variables that a service manager has meant for moonq", function()
      local env = { NOTIFY_SOCKET = scene.folder .. "/notify", WATCHDOG_USEC = "1", LISTEN_FDS = "0", OTHER = "kept" }
      local script = 'echo "$NOTIFY_SOCKET$WATCHDOG_USEC$LISTEN_FDS$OTHER" >>seen'
      scene:command("batch", { input = batch_input(script), env = env })
      assert.same({ "kept", "kept", "kept" }, scene:notes("seen"))
    end)
  end)
end

-- Each task is stopped in a different place, and must not get to note that it went on.
local STOPPED = [[
  local large = ("x"):rep(2 ^ 18)
  local PLACES = {
    execute = function(_, script) os.execute(script) end,
    read = function(_, script) io.popen(script):read("*a") end,
    write = function(_, script) io.popen(script, "w"):write(large) end,
    close = function(_, script) io.popen(script):close() end,
    collect = function(_, script) io.popen(script) collectgarbage() collectgarbage() end,
    loop = function(_, script) kept = io.popen(script, "w") kept:write("buffered") while true do end end,
  }
  for name, place in pairs(PLACES) do
    tasks[name] = function(...) pcall(place, ...) note("went_on", name) end
  end
  function tasks.polite(ctx, script)
    kept = io.popen(script)
    while not ctx:cancelled() do exists("nothing") end
  end]]
local PLACES = { "execute", "read", "write", "close", "collect", "loop", "polite" }

for _, isolation in ipairs({ "thread", "process" }) do
  describe("os.execute and io.popen in a " .. isolation, function()
    after_each(support.clean_up)

    local function open(body, limits, workers)
      local scene = project("store: memory", body, "memory")
      local queues = { default = { isolation = isolation } }
      return scene, scene:open({ workers = workers or 1, queues = queues, limits = limits })
    end

    -- Cancels a job in each place, once its script has noted `count` ids. Returns all the ids.
    local function cancel_everywhere(scene, runtime, script, count)
      local futures = {}
      for index, place in ipairs(PLACES) do
        futures[index] = runtime:submit(place, ("cd %s; %s"):format(scene.folder, script))
      end
      local ids = scene:await_notes("ids", count * #PLACES)
      for _, future in ipairs(futures) do
        future:cancel()
      end
      assert(runtime:drain(60))
      return ids
    end

    it("are stopped, and their whole groups die, though they ignore SIGTERM", function()
      local descriptors = system.count_descriptors("self")
      local scene, runtime = open(STOPPED, { exec_grace = "20ms" }, #PLACES)
      assert_all_end(cancel_everywhere(scene, runtime, FAMILY, 3))
      assert.same({ {}, 0 }, { scene:notes("went_on"), runtime:stats().stuck })
      assert(runtime:close())
      assert.same({ {}, descriptors }, { system.children(), system.count_descriptors("self") })
    end)

    it("give a program limits.exec_grace to clean up, even after its shell has died", function()
      local scene, runtime = open(STOPPED, { exec_grace = "20s", stop_grace = "1ms" }, #PLACES)
      local program = [[sh -c 'trap "sleep 0.2; echo >>cleaned; exit" TERM; sleep 1000 & echo $$ >>ids; wait'; true]]
      assert_all_end(cancel_everywhere(scene, runtime, program, 1))
      assert.equal(#PLACES, #scene:notes("cleaned"))
    end)

    it("let jobs share a pipe, whose program finishes its work when the state is replaced", function()
      local body = [[
        moonq.on_start(function() shared = io.popen("sort >>" .. moonq.settings.folder .. "/sorted", "w") end)
        function tasks.add(_, line) assert(shared:write(line, "\n")) end
        function tasks.polite(ctx) while not ctx:cancelled() do end end
        function tasks.spin() while true do end end]]
      local scene, runtime = open(body, { exec_grace = "20s", stop_grace = "200ms" })
      runtime:submit("add", "b")
      runtime:submit("polite", nil, { timeout = "1ms" })
      runtime:submit("add", "a")
      assert.equal("timeout", runtime:submit("spin", nil, { timeout = "1ms" }):wait().error.kind)
      assert.same({ "a", "b" }, scene:await_notes("sorted", 2))
    end)

    local SLEEPER = '"echo $$ >>" .. moonq.settings.folder .. "/ids; exec sleep 1000"'
    for name, body in pairs({
      ["while loading"] = "os.execute(%s)",
      ["in on_stop"] = "moonq.on_stop(function() io.popen(%s):read() end)",
      ["when a pipe closes with its state"] = "moonq.on_start(function() kept = io.popen(%s) end)",
    }) do
      it("end within limits.load " .. name, function()
        local yaml = "workers: 1\nlimits: {load: 400ms}\nqueues: {default: {isolation: %s}}"
        local scene = project("store: memory\n" .. yaml:format(isolation), body:format(SLEEPER))
        local result = scene:try("batch --task no_op", { input = "1" })
        assert.is_nil(result.err:find("stuck"), result.err)
        assert.equal(name ~= "when a pipe closes with its state", result.err:find("limits.load") ~= nil, result.err)
        assert_all_end(scene:await_notes("ids", 1))
      end)
    end
  end)
end

describe("io.popen", function()
  after_each(support.clean_up)

  it("returns what it returns in plain LuaJIT", function()
    local source = [[
      local folder = ...
      local seen = {}
      local function see(...) seen[#seen + 1] = { count = select("#", ...), ... } end
      local reader = io.popen("echo one; echo two; exit 3")
      see(io.type(reader), reader:read("*l"), reader:lines()())
      see(reader:close())
      see(io.type(reader), (pcall(reader.close, reader)))
      for _, close in ipairs({ io.stdout.close, io.close, function(file) io.output(file) return io.close() end }) do
        local writer = io.popen("sleep 0.01; cat >>" .. folder .. "/text", "w")
        writer:write("written ")
        see(close(writer))
        io.output(io.stdout)
        see(io.open(folder .. "/text"):read("*a"))
      end
      io.popen("cat >" .. folder .. "/collected", "w"):write("never closed")
      collectgarbage()
      see(io.open(folder .. "/collected"):read("*a"))
      see(select(2, io.popen("true", "rw")))
      see((pcall(io.popen)))
      see(io.open("/dev/null"):close())
      return require("pl.pretty").write(seen, "")]]
    local job = support.run_body("return loadstring(payload[1])(payload[2])", { source, process.folder() })
    assert.same({ loadstring(source)(process.folder()) }, { job.result, job.error })
    assert.same({}, system.children())
  end)
end)
