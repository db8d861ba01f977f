-- PATTERN_SEEDS=1000 in the environment compares five million generated calls, instead of twenty thousand.
local process = require("spec.support.process")
local support = require("spec.support")

local CALLS = "spec/cases/pattern_calls.lua"
local SEEDS = tonumber(os.getenv("PATTERN_SEEDS")) or 4

describe("the pattern functions of a worker", function()
  after_each(support.clean_up)

  local source = process.read(CALLS)
  local in_host = assert(loadstring(source, "@calls.lua"))()

  local function open(lua)
    return support.open(nil, { scripts = { { name = "calls.lua", source = source } }, lua = lua })
  end

  local function assert_as_in_host(runtime, task, payload)
    local job = support.run(runtime, task, payload)
    assert.is_nil(job.error)
    support.assert_same_lines(in_host[task](nil, payload), job.result)
  end

  it("give LuaJIT's results and errors for generated calls", function()
    local runtimes = { open(), open({ sandbox = true }), open({ jit = false }) }
    for seed = 1, SEEDS do
      assert_as_in_host(runtimes[seed % #runtimes + 1], "generated", { seed = seed, count = 5000 })
    end
  end)

  for task, what in pairs({
    classes = "for every class and byte",
    limits = "at the limits of captures and complexity",
    long_strings = "for long strings",
    hot_loops = "in compiled loops",
  }) do
    it("give LuaJIT's results " .. what, function()
      assert_as_in_host(open(), task)
    end)
  end

  it("leave the host's functions as they are", function()
    support.run(open(), "classes")
    for _, name in ipairs({ "find", "match", "gmatch", "gsub" }) do
      assert.is_number(require("jit.util").funcinfo(string[name]).ffid)
    end
  end)

  it("keep the strings of an iterator alive", function()
    local job = support.run_body([[
      local iterator = ("ab "):rep(1e5):gmatch(("%a"):rep(2))
      collectgarbage()
      local count, other = 0, ("-"):rep(3e5)
      for _ in iterator do count = count + 1 end
      return count]])
    assert.equal(1e5, job.result)
  end)

  it("can call one another a thousand deep", function()
    local job = support.run_body([[
      local function nest(depth)
        return depth == 0 and "" or ("x"):gsub(".", function() return "y" .. nest(depth - 1) end)
      end
      return #nest(1000)]])
    assert.equal(1000, job.result)
  end)

  it("are stopped in the sandbox, and the error says where", function()
    local body = "\nlocal found = ('a'):rep(40):find(('a*'):rep(20) .. 'b')\nreturn found"
    local configuration = { lua = { sandbox = true }, limits = { stop_grace = "1ms" } }
    local job = support.run_body(body, nil, { timeout = "200ms" }, configuration)
    assert.equal("timeout", job.error.kind)
    support.assert_contains("tasks.lua:2", job.error.traceback)
  end)
end)
