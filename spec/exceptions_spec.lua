local json = require("moonq").json
local process = require("spec.support.process")
local support = require("spec.support")

local HOST = process.build .. "/spec/throwing_host"
local FIRE = "the disk is on fire"

-- Returns what the host printed before its last line, which must say that every destructor has run, and its log.
local function play(arguments, folder)
  local host = process.run({ HOST, unpack(arguments) }, { folder = folder })
  assert.equal(0, host.status, host.out .. host.err)
  return assert(host.out:match("^(.*)%f[%d]0 alive, 0 uncaught\n$"), host.out), host.err
end

-- Runs the tasks in turn on one worker. Gives the result of each, or its error's kind and message.
local function outcomes(body, ...)
  local folder = process.folder({ ["tasks.lua"] = support.script(body) })
  local list = {}
  for line in play({ "tasks", "tasks.lua", ... }, folder):gmatch("[^\n]+") do
    local job = json.decode(line)
    list[#list + 1] = job.state == "done" and job.result or job.error.kind .. ": " .. job.error.message
  end
  return list
end

describe("a C++ exception #full", function()
  after_each(support.clean_up)

  it("fails a native task's job as a panic with its message, and the worker goes on", function()
    assert.same({
      "panic: " .. FIRE,
      "panic: " .. ("x"):rep(5000),
      "panic: plain text",
      "panic: a string",
      "panic: a C++ exception without a message",
      "panic: a C++ exception of type (anonymous namespace)::Oddity",
      0,
    }, outcomes("", "standard", "long", "text", "string", "null", "odd", "uncaught"))
  end)

  it("fails a native task that a reload has added", function()
    assert.equal(FIRE, json.decode((play({ "reload" }))).error.message)
  end)

  it("becomes a Lua error with its message when Lua has called the function", function()
    local body = [[
      function tasks.raise() throw("standard") end
      function tasks.catch()
        return {
          select(2, pcall(throw, "text")),
          select(2, pcall(invoke, invoke, throw, "string")),
          select(2, xpcall(throw, string.upper, "standard")),
          select(2, coroutine.resume(coroutine.create(throw), "standard")),
        }
      end
      function tasks.often()
        local caught = 0
        for _ = 1, 1000 do caught = caught + #select(2, pcall(throw, "text")) end
        return caught
      end]]
    assert.same(
      { "panic: " .. FIRE, { "plain text", "a string", FIRE:upper(), FIRE }, 10000, 0 },
      outcomes(body, "raise", "catch", "often", "uncaught")
    )
  end)

  it("of any other type is a Lua error too", function()
    local body = [[function tasks.catch() return select(2, pcall(throw, "odd")) end]]
    assert.same({ "C++ exception" }, outcomes(body, "catch"))
  end)

  it("in the setup function makes moonq_open fail with its message", function()
    local folder = process.folder({ ["tasks.lua"] = support.script("") })
    local host = process.run({ HOST, "tasks", "tasks.lua" }, { folder = folder, env = { THROW_IN_SETUP = "1" } })
    assert.matches("^invalid: .*" .. FIRE, host.out)
  end)

  it("passes from a callback to the caller, and leaves the other callbacks due", function()
    assert.equal("job\njob\nreturned\nobserver\nreload\n", (play({ "callbacks" })))
  end)

  it("in the logger sends that entry to standard error", function()
    local output, errors = play({ "logger" })
    assert.matches("^[^\n]*second\n$", output)
    assert.matches("the logger has thrown: " .. FIRE .. "\n[^\n]*first\n", errors)
  end)

  it("in a custom store is a failure that is tried again", function()
    local output, log = play({ "store" })
    assert.equal("hello\n", output)
    support.assert_contains("claim has failed", log)
    support.assert_contains("the store has thrown: wait has failed", log)
  end)
end)

describe("a C++ function that Lua has called #full", function()
  after_each(support.clean_up)

  it("passes on results, yields and Lua's errors unchanged, even from within a catch block", function()
    local body = [[
      function tasks.it()
        return {
          { invoke(math.modf, 1.5) },
          coroutine.wrap(pause)("paused"),
          select(2, pcall(invoke, error, { code = 7 })),
          select(2, pcall(invoke_while_catching, invoke, error, "nested", 0)),
          select(2, xpcall(invoke, function(message) return message .. "!" end, error, "once", 0)),
        }
      end]]
    assert.same({ { { 1, 0.5 }, "paused", { code = 7 }, "nested", "once!" }, 0 }, outcomes(body, "it", "uncaught"))
  end)

  it("has its destructors run by a forced stop, which catch (...) cannot defeat", function()
    local body = [[
      local function spin() while true do end end
      function tasks.spin() invoke(invoke, spin) end
      function tasks.spin_catching() invoke_while_catching(invoke, spin) end
      function tasks.spin_afterwards() swallow(spin) spin() end
      function tasks.spin_again() swallow(spin, spin, spin) end
      function tasks.spin_around() while true do swallow(spin) end end
      function tasks.hog() invoke(string.rep, "x", 2 ^ 30) end
      function tasks.hog_swallowed() swallow(function() return ("x"):rep(2 ^ 30) end) spin() end]]
    local names = { "spin", "spin_catching", "spin_afterwards", "spin_again", "spin_around", "hog", "hog_swallowed" }
    names[#names + 1] = "uncaught"
    local list = outcomes(body, unpack(names))
    assert.equal(0, table.remove(list))
    for index, outcome in ipairs(list) do
      assert.matches(names[index]:find("^hog") and "^memory: " or "^timeout: ", outcome)
    end
  end)
end)
