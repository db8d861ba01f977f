local new_project = require("spec.support.project")
local process = require("spec.support.process")
local support = require("spec.support")

local assert_contains = support.assert_contains

-- Turkish has a decimal comma, and its capital I is not the capital of i.
local LOCALE = "tr_TR.ISO-8859-9"

describe("with a locale set #full", function()
  local env, give_back

  lazy_setup(function()
    env = { LOCPATH = process.folder({ suppressions = "leak:__argz_add_sep\n" }) }
    -- glibc's newlocale leaks its copy of LOCPATH.
    env.LSAN_OPTIONS = ("suppressions=%s/suppressions:print_suppressions=0"):format(env.LOCPATH)
    local built = process.run({ "localedef", "-i", "tr_TR", "-f", "ISO-8859-9", env.LOCPATH .. "/" .. LOCALE })
    assert.equal(0, built.status, built.err)
    give_back = process.set_aside()
  end)
  lazy_teardown(function()
    give_back()
    support.clean_up()
  end)
  after_each(support.clean_up)

  local SCRIPT = ([[
    assert(os.setlocale(%q))
    function tasks.half(ctx, number)
      ctx:log("info", "halving", { number = number })
      return number / 2
    end
    function tasks.unfit() return { [0.5] = { ["\253"] = print } } end
    function tasks.tell_locale() return os.setlocale(nil, "numeric") end]]):format(LOCALE)

  it("by a task, the command's records, log, messages and summary do not change", function()
    local project = new_project(nil, SCRIPT)
    local input = '{"task": "half", "payload": 0.5}\n{"task": "unfit"}\n{"task": "tell_locale"}'
    local result = project:try("batch --ordered --json", { input = input, env = env })
    local records = support.records(result.out)
    assert.same({ 0.25, LOCALE }, { records[1].result, records[3].result })
    assert_contains('result[0.5]["\\xfd"] cannot be stored', records[2].error.message)
    assert_contains("number=0.5", result.err)
    assert.matches('"seconds":%d+%.%d+}', result.err)
    assert.matches("rejected in %d+%.%d+s", project:try("batch", { input = input, env = env }).err)
  end)

  it("by a script, a reload reads the YAML's numbers, and the API and the metrics keep their decimal points", function()
    local project = new_project("tasks: {half: {retry: {factor: 1.5}}}", SCRIPT)
    local worker = project:start_worker("--workers 1 --listen 0", { env = env })
    local url = worker.err:match("listening on (%S+)")
    project:write("moonq.yaml", (process.read(project.folder .. "/moonq.yaml"):gsub("1%.5", "2.5")))
    worker:signal("SIGHUP")
    worker:await("err", "reloaded")
    assert.equal(0.25, project:records("enqueue half 0.5 --wait --url " .. url)[1].result)
    assert_contains('le="0.1"', process.run({ "curl", "-s", "--noproxy", "*", url .. "/metrics" }).out)
  end)

  it("by a script, tables do not change", function()
    local project = new_project("tasks: {half: {retry: {count: 1, factor: 1.5}}}", SCRIPT)
    assert_contains(" x1.5", project:command("check", { env = env }))
  end)

  it("by a host, numbers and words are read and written as always, on a reload too", function()
    local source = ([[
      assert(os.setlocale(%q))
      local moonq = require("moonq")
      local function configuration(tag)
        return {
          scripts = { { name = "tasks.lua", source = "return { it = function() end }" } },
          limits = { payload = "1MIB" },
          schedules = { weekly = { cron = "0 0 * * FRI", task = "it", payload = tag } },
          defaults = { retry = { factor = 1.5, min = "0.5s" } },
        }
      end
      local runtime = assert(moonq.open(configuration("first")))
      local outcome
      assert(runtime:reload(configuration("second"), function(...) outcome = { ... } end))
      while not outcome do runtime:poll() end
      assert(outcome[1], outcome[2])
      print(moonq.json.encode(moonq.json.decode("[0.25, 1.5e-7]")))
      print(runtime:job(assert(runtime:enqueue("it", nil, { tag = 0.5, delay = "1h" }))).tag)
      print(select(2, runtime:enqueue("it", nil, { timeout = -0.5 })))
      runtime:close({ grace = 0 })]]):format(LOCALE)
    local result = process.run_lua(source, nil, env)
    assert.equal(0, result.status, result.err)
    assert.matches("^%[0%.25,1%.5e%-07%]\n0%.5\n[^\n]*%-0%.5 ", result.out)
  end)
end)
