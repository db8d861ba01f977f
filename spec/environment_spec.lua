local moonq = require("moonq")
local process = require("spec.support.process")
local support = require("spec.support")
local testing = require("moonq.testing")

local SCRIPT = support.script("function tasks.echo(_, value) return value end")
local STORE = "store: sqlite:jobs.db\n"

local function command(words, yaml, script)
  local files = { ["moonq.yaml"] = "scripts: tasks.lua\n" .. yaml, ["tasks.lua"] = script or SCRIPT }
  return support.command(words, files, { input = '{"task": "echo"}' })
end

local function assert_works(words, yaml)
  local result = command(words, yaml)
  assert.equal(0, result.status, words .. ": " .. result.err)
end

local function assert_needs_it(words, yaml)
  local result = command(words, yaml)
  assert.equal(2, result.status, words)
  assert.matches("^moonq.yaml:%d+:%d+: .*the environment has no NOT_SET", result.err)
end

describe("a variable that is unset", function()
  after_each(support.clean_up)

  for place, case in pairs({
    settings = { yaml = "settings: {keys: ['${NOT_SET}']}", batch_needs_it = true },
    executable = { yaml = "executable: ${NOT_SET}/moonq", batch_needs_it = true },
    workers = { yaml = "workers: ${NOT_SET}", batch_needs_it = true },
    ["the server's token"] = { yaml = "http: {listen: '0.0.0.0:0', token: '${NOT_SET}'}" },
    ["a schedule's payload"] = { yaml = "schedules: {it: {every: 1h, task: echo, payload: {key: '${NOT_SET}'}}}" },
    ["a schedule's rule"] = { yaml = "schedules: {it: {cron: '${NOT_SET}', task: echo}}" },
  }) do
    it("in " .. place .. " stops a worker and a check, but no client", function()
      local yaml = STORE .. case.yaml
      assert_works("stats", yaml)
      assert_works("enqueue echo", yaml)
      assert_needs_it("run --until-idle", yaml)
      assert_needs_it("check", yaml)
      local assert_batch = case.batch_needs_it and assert_needs_it or assert_works
      assert_batch("batch", yaml)
    end)
  end

  it("in the store stops every command but batch, which runs in memory", function()
    for _, yaml in ipairs({ "store: ${NOT_SET}", "store: {url: 'sqlite:jobs.db', password: '${NOT_SET}'}" }) do
      assert_works("batch", yaml)
      assert_needs_it("stats", yaml)
      assert_needs_it("run --until-idle", yaml)
      assert_needs_it("check", yaml)
    end
  end)

  it("in a module path stops only the commands that load scripts", function()
    local yaml = STORE .. "lua: {path: [lib, '${NOT_SET}']}"
    assert_works("stats", yaml)
    assert_needs_it("enqueue echo", yaml)
  end)

  it("in a job's policy stops a client too", function()
    assert_needs_it("enqueue echo", STORE .. "defaults: {timeout: '${NOT_SET}'}")
  end)

  it("is not needed for a key that a flag overrides", function()
    assert_works("batch --workers 1", "workers: ${NOT_SET}")
  end)

  it("is named if a client's script cannot load without it", function()
    local script = "assert(tonumber(require('moonq').settings.port)) return {}"
    local result = command("enqueue echo", STORE .. "settings: {port: '${NOT_SET}'}", script)
    assert.equal(2, result.status)
    support.assert_contains("the environment has no NOT_SET", result.err)
  end)

  local function file_with(yaml)
    return process.folder({ ["moonq.yaml"] = "scripts: tasks.lua\n" .. yaml, ["tasks.lua"] = SCRIPT }) .. "/moonq.yaml"
  end

  it("keeps a client from starting workers later", function()
    local client = assert(moonq.open(file_with("workers: 0\nsettings: {key: '${NOT_SET}'}")))
    finally(function()
      client:close()
    end)
    support.assert_refused("invalid", "NOT_SET", client:resize(1))
  end)

  it("in the store or the server does not stop a test, which uses neither", function()
    local runtime = testing.open(file_with("store: ${NOT_SET}\nhttp: {token: '${NOT_SET}'}"))
    finally(function()
      runtime:close()
    end)
    assert.is_string(runtime:enqueue("echo"))
  end)
end)
