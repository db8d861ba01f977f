local new_project = require("spec.support.project")
local support = require("spec.support")

local SCRIPT = [[
  ffi.cdef("int printf(const char *, ...); long write(int, const char *, size_t);")
  io.write("loading...")
  function tasks.chatter()
    io.write("lua...")
    io.stdout:write("line\n")
    ffi.C.printf("printf...")
    ffi.C.write(1, "write...", 8)
    os.execute("echo execute")
    io.popen("printf popen...", "w"):close()
    return "result"
  end]]

local WRITTEN = { "loading...", "lua...", "line\n", "printf...", "write...", "execute\n", "popen..." }

describe("what tasks and their programs write to standard output", function()
  after_each(support.clean_up)

  local function assert_has_all(text)
    for _, part in ipairs(WRITTEN) do
      support.assert_contains(part, text)
    end
  end

  for _, isolation in ipairs({ "thread", "process" }) do
    local yaml = ("queues: {default: {isolation: %s}}"):format(isolation)

    it("goes to standard error under batch, with isolation: " .. isolation, function()
      local project = new_project(yaml, SCRIPT)
      local result = project:try("batch --task chatter --workers 1", { input = "1" })
      assert.matches('^{"attempts":[^\n]*"task":"chatter"}\n$', result.out)
      assert_has_all(result.err)
      assert.equal("result", project:command("batch --task chatter --results", { input = "1" }))
    end)

    it("goes there under run only with --json, with isolation: " .. isolation, function()
      local project = new_project(yaml, SCRIPT)
      project:command("enqueue chatter")
      local result = project:try("run --until-idle --json --workers 1")
      assert.matches("^%b{}\n$", result.out)
      assert_has_all(result.err)
      project:command("enqueue chatter")
      assert_has_all(project:command("run --until-idle --workers 1") .. "\n")
    end)
  end

  it("stays out of the data of every command that loads scripts", function()
    local project = new_project("schedules: {tick: {every: 1h, task: echo}}", SCRIPT)
    for _, words in ipairs({ "check", "check --json", "schedules --json", "enqueue echo", "enqueue echo --json" }) do
      local result = project:try(words)
      assert.same({ 0, false, true }, { result.status, result.out:find("loading") ~= nil, #result.out > 0 }, words)
      support.assert_contains("loading...", result.err)
    end
  end)
end)
