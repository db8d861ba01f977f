local moonq = require("moonq")
local process = require("spec.support.process")
local support = require("spec.support")
local unistd = require("posix.unistd")

-- A script that tells its own version, and those of its configuration and of the modules that it uses.
local SCRIPT = [[
  local version, early, included = %q, require("early"), dofile("included.lua")
  local ffi = require("ffi")
  ffi.cdef("int chdir(const char *);")
  local function describe()
    local late = require("parts." .. "late")
    return table.concat({ version, moonq.settings.version, early, included, late }, " ")
  end
  function tasks.describe() print("versions: " .. describe() .. ".") end
  function tasks.wander() assert(ffi.C.chdir("/") == 0) print("wandered") end
  function tasks.gated(ctx, gate)
    print("at the gate")
    while not io.open(gate) do ctx:sleep("2ms") end
    print("after the gate: " .. describe() .. " " .. tostring((pcall(require, "added"))) .. ".")
  end]]

local function all(version)
  return (version .. " "):rep(4) .. version
end

for _, isolation in ipairs({ "thread", "process" }) do
  describe("a deploy with isolation: " .. isolation, function()
    local root, worker

    local function write_release(name, version)
      local yaml = "scripts: [tasks.lua]\nworkers: 2\nstore: sqlite:../jobs.db\nsettings: {version: %s}\n"
        .. "queues: {default: {isolation: %s}}"
      process.write(("%s/%s/moonq.yaml"):format(root, name), yaml:format(version, isolation))
      process.write(("%s/%s/tasks.lua"):format(root, name), support.script(SCRIPT:format(version)))
      for _, module in ipairs({ "early", "included", "parts/late", version == "new" and "added" or nil }) do
        process.write(("%s/%s/%s.lua"):format(root, name, module), ("return %q"):format(version))
      end
    end

    local function link(name)
      assert(unistd.link(name, root .. "/next", true))
      assert(os.rename(root .. "/next", root .. "/current"))
    end

    local function start(flags, folder)
      folder = folder or root .. "/current"
      worker = support.start_command("run " .. (flags or ""), nil, { folder = folder, env = { PWD = folder } })
      worker:await("err", "running with")
    end

    local function enqueue(words)
      local result = support.command("enqueue " .. words, nil, { folder = root .. "/current" })
      assert.equal(0, result.status, result.err)
    end

    local function await(pattern)
      worker:await("err", pattern)
      local found = worker.err:match(pattern)
      worker.err = ""
      return found
    end

    local function reload()
      worker:signal("SIGHUP")
      assert.equal("reloaded", await("[^\n]*reload[^\n]*\n"):match("reloaded") or worker.err)
    end

    local function versions()
      enqueue("describe")
      return await("versions: ([%a ]+)%.")
    end

    local function start_gated_job()
      enqueue(('gated "%s/gate"'):format(root))
      await("at the gate")
    end

    local function finish_gated_job()
      process.write(root .. "/gate", "")
      return await("after the gate: ([%a ]+)%.")
    end

    before_each(function()
      root = process.folder()
      write_release("one", "old")
      write_release("two", "new")
      link("one")
    end)
    after_each(support.clean_up)

    it("follows the link that the worker was started in, at a reload and not before", function()
      start()
      link("two")
      assert.equal(all("old"), versions())
      reload()
      require("pl.dir").rmtree(root .. "/one")
      assert.equal(all("new"), versions())
    end)

    it("lets a running job finish on its own release, though that has been deleted", function()
      start()
      start_gated_job()
      link("two")
      reload()
      require("pl.dir").rmtree(root .. "/one")
      assert.equal(all("old") .. " false", finish_gated_job())
    end)

    it("lets a running job finish on its own code, though the files have been overwritten", function()
      start()
      start_gated_job()
      write_release("one", "new")
      reload()
      assert.equal(all("new"), versions())
      assert.equal(all("old") .. " false", finish_gated_job())
    end)

    it("follows a link in --config, and --watch sees it switched after a task has changed the folder", function()
      process.write(root .. "/included.lua", "return 'shared'")
      start("--watch --config current/moonq.yaml", root)
      enqueue("wander")
      await("wandered")
      link("two")
      await("reloaded")
      assert.equal("new new new shared new", versions())
    end)

    it("changes nothing if a module that only running tasks require is broken in the next release", function()
      start()
      assert.equal(all("old"), versions())
      process.write(root .. "/two/parts/late.lua", "return )")
      link("two")
      worker:signal("SIGHUP")
      support.assert_contains("late.lua:1:", await("[^\n]*reload[^\n]*\n"))
      assert.equal(all("old"), versions())
    end)

    it("is not broken by a task that has changed the folder", function()
      start()
      enqueue("wander")
      await("wandered")
      write_release("one", "new")
      reload()
      assert.equal(all("new"), versions())
    end)
  end)
end

describe("a module outside the folders that are copied", function()
  after_each(support.clean_up)

  it("is refused to a job from before a reload if it has changed", function()
    local folder = process.folder({ ["far.lua"] = "return 'old'", ["same.lua"] = "return 'same'" })
    local runtime = support.open(([[package.path = %q
      function tasks.gated(ctx)
        ctx:progress(0)
        while not ctx:shared("go") do ctx:sleep("1ms") end
        return { require("same"), select(2, pcall(require, "far")) }
      end]]):format(folder .. "/?.lua"))
    local running = runtime:submit("gated")
    support.await_progress(runtime, running.id)
    -- A file's times come from a clock that lags by a few milliseconds.
    local began = os.time()
    support.await(function()
      process.write(folder .. "/far.lua", "return 'new'")
      return require("posix.sys.stat").stat(folder .. "/far.lua").st_ctime > began
    end)
    assert.is_true(support.reload(runtime))
    runtime:share("go", "")
    local result = support.outcome(running).result
    assert.equal("same", result[1])
    support.assert_contains("far.lua has changed, and this job runs the code from before the reload", result[2])
    assert.same({ "same", "new" }, support.run(runtime, "gated").result)
  end)
end)

describe("a folder of modules", function()
  after_each(support.clean_up)

  it("may hold a loop of links, a pipe and a file that does not compile", function()
    local folder = process.folder({
      ["moonq.yaml"] = "scripts: [tasks.lua]\nworkers: 1\nlog: {level: error}",
      ["tasks.lua"] = "return { it = function() return require('loop.loop.late') end }",
      ["late.lua"] = "return 'late'",
      ["draft.lua"] = "return )",
    })
    assert(unistd.link(".", folder .. "/loop", true))
    assert(unistd.link(".", folder .. "/other", true))
    assert(require("posix.sys.stat").mkfifo(folder .. "/pipe.lua"))
    local runtime = assert(moonq.open(folder .. "/moonq.yaml"))
    finally(function()
      runtime:close()
      os.remove(folder .. "/loop")
      os.remove(folder .. "/other")
    end)
    assert.is_true(support.reload(runtime))
    assert.equal("late", support.run(runtime, "it").result)
  end)
end)

describe("loadfile in a script that is loading", function()
  after_each(support.clean_up)

  it("returns the failure if the file cannot be read", function()
    local runtime = support.open([[
      local _, problem = loadfile("/")
      function tasks.problem() return problem end]])
    support.assert_contains("Is a directory", support.run(runtime, "problem").result)
  end)
end)
