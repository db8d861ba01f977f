local support = require("spec.support")

describe("a worker that cannot start", function()
  after_each(support.clean_up)

  local function run(body, yaml)
    local files = { ["moonq.yaml"] = "scripts: [tasks.lua]\n" .. (yaml or ""), ["tasks.lua"] = support.script(body) }
    return support.command("run --until-idle --workers 2", files)
  end

  local SHORT_LOAD = support.sanitized and "1s" or "300ms"
  local ISOLATED = "queues: {default: {isolation: process}}\n"
  local FAILING_START = "moonq.on_start(function() error('no database', 0) end)"
  local WAITING = "require('posix.unistd').sleep(1000)"
  local KILLED = "require('posix.signal').kill(require('posix.unistd').getpid(), 9)"

  for cause, case in pairs({
    ["on_start fails"] = { "tasks.lua: no database", FAILING_START },
    ["on_start fails in a child process"] = { "tasks.lua: no database", FAILING_START, ISOLATED },
    ["on_start times out"] = {
      "did not end within limits.load",
      ("moonq.on_start(function() %s end)"):format(WAITING),
      ("limits: {load: %s}"):format(SHORT_LOAD),
    },
    ["loading times out"] = { "loading did not end within limits.load", WAITING, "limits: {load: 50ms}" },
    ["a child process is killed while it loads"] = { "SIGKILL", KILLED, ISOLATED },
  }) do
    it("exits with 1, so that it is restarted, when " .. cause, function()
      local result = run(case[2], case[3])
      support.assert_contains(case[1], result.err)
      assert.equal(1, result.status)
    end)
  end

  for cause, case in pairs({
    ["a script does not compile"] = { "tasks.lua:1:", "function (" },
    ["a script does not compile in a child process"] = { "tasks.lua:1:", "function (", ISOLATED },
    ["a module is missing"] = { "module 'absent' not found", "require('absent')" },
    ["the configuration is wrong"] = { "unknown key", "", "wokers: 2" },
    ["the store is not a database"] = { "is not a database", "", "store: sqlite:tasks.lua" },
  }) do
    it("exits with 2 when " .. cause, function()
      local result = run(case[2], case[3])
      support.assert_contains(case[1], result.err)
      assert.equal(2, result.status)
    end)
  end

  it("tells a host that trying again may help", function()
    support.assert_refused("unavailable", "tasks.lua: no database", support.try_open(FAILING_START))
    local message = "tasks.lua: loading did not end within limits.load (" .. SHORT_LOAD
    local configuration = { limits = { load = SHORT_LOAD } }
    support.assert_refused("unavailable", message, support.try_open("while true do end", configuration))
  end)
end)
