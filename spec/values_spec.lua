local ffi = require("ffi")
local moonq = require("moonq")
local support = require("spec.support")

local function nested(depth)
  local value = "core"
  for _ = 1, depth do
    value = { value }
  end
  return value
end

describe("a payload", function()
  local runtime

  before_each(function()
    runtime = support.open("function tasks.echo(_, value) return value end", { limits = { payload = "64KiB" } })
  end)
  after_each(support.clean_up)

  local function echo(value)
    return support.run(runtime, "echo", value).result
  end

  it("comes back equal, as a result too", function()
    for _, value in ipairs({
      true,
      false,
      0.1,
      -2 ^ 53,
      2 ^ 63,
      -math.huge,
      "",
      "\0\255 and é",
      moonq.null,
      { 1, moonq.null, { a = {} } },
      { [1] = "sparse", [3] = true, [0.5] = 1, [false] = 2, ["1"] = 3 },
      nested(32),
    }) do
      assert.same(value, echo(value))
    end
    assert.is_nil(echo(nil))
    assert.equal(-math.huge, 1 / echo(-1 / math.huge))
    assert.not_equal(echo(0 / 0), echo(0 / 0))
  end)

  it("keeps maps on either side of each size at which their header grows", function()
    runtime = support.open("function tasks.echo(_, value) return value end")
    for _, count in ipairs({ 15, 16, 65535, 65536 }) do
      local map = {}
      for key = 1, count do
        map[-key] = key
      end
      assert.same({ "before", map, "after" }, echo({ "before", map, "after" }))
    end
  end)

  it("keeps 64-bit integers whole, as cdata beyond 2^53", function()
    local wide = { ffi.new("int64_t", 2 ^ 53) + 1, ffi.new("int64_t", -2 ^ 63), ffi.cast("uint64_t", -1) }
    for _, integer in ipairs(wide) do
      assert.equal(tostring(integer), tostring(echo(integer)))
    end
    assert.equal("number", type(echo(ffi.new("int64_t", 5))))
  end)

  it("keeps an empty array apart from an empty map", function()
    assert.equal('{"list":[],"map":{}}', moonq.json.encode(echo({ list = moonq.array({}), map = {} })))
  end)

  it("is refused with the path to what cannot be stored", function()
    local cycle = { next = {} }
    cycle.next.back = cycle
    for message, payload in pairs({
      ["payload.user.callback cannot be stored: it is a function"] = { user = { callback = print } },
      ['payload[2]["a b"] cannot be stored: it is a userdata'] = { 1, { ["a b"] = io.stdout } },
      ["payload.next.back cannot be stored: it is a cycle"] = cycle,
      ["payload cannot be stored: it has a key that is a table"] = { [{}] = 1 },
      ["payload cannot be stored: it is cdata"] = ffi.new("int[1]"),
      ["is nested deeper than the limit of 32"] = nested(33),
      ["payload is larger than the limit of 64KiB"] = ("x"):rep(65536),
    }) do
      support.assert_refused("invalid", message, runtime:enqueue("echo", payload))
    end
    assert.equal(0, runtime:stats().submitted)
  end)

  it("is refused at once when shared tables would expand it without end", function()
    local value = { 1 }
    for _ = 1, 30 do
      value = { value, value, value, value }
    end
    support.assert_refused("invalid", "larger than the limit", runtime:enqueue("echo", value))
  end)

  it("shares its limit with results", function()
    local job = support.run_body("return ('x'):rep(2000)", nil, nil, { limits = { payload = "1KiB" } })
    assert.same({ "fatal", "result is larger than the limit of 1KiB" }, { job.error.kind, job.error.message })
  end)

  it("reaches an on_failure task whole, although the record adds a level", function()
    local failing = support.open([[
      function tasks.fail(_, payload) return nil, payload end
      function tasks.handle(_, job) return job.error.data end]])
    support.run(failing, "fail", nested(32), { on_failure = "handle" })
    assert(failing:drain(support.timeout))
    local handler = failing:jobs({ task = "handle" })[1]
    assert.same({ nested(32), nested(32) }, { handler.payload.payload, handler.result })
  end)
end)
