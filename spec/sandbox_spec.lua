local process = require("spec.support.process")
local support = require("spec.support")

local assert_contains, run = support.assert_contains, support.run

local function run_body(body, payload, options)
  return support.run_body(body, payload, options, { lua = { sandbox = true } })
end

local function open(files)
  local folder = process.folder(files)
  return support.open(
    nil,
    { scripts = { folder .. "/mods" }, lua = { sandbox = true, path = folder }, settings = { list = {} } }
  )
end

describe("lua.sandbox", function()
  after_each(support.clean_up)

  for _, options in ipairs({ "timeout = 'none'", "deadline = 'none'", "tag = 'elsewhere'" }) do
    it("keeps a child from evading the host with " .. options, function()
      assert_contains("lua.sandbox", run_body("return ctx:enqueue('it', nil, {" .. options .. "})").error.message)
    end)
  end

  for _, reach in ipairs({
    "io.open('/etc/hostname')",
    "ffi.C.getpid()",
    "debug.getregistry()",
    "jit.off()",
    "package.loadlib('c', 'system')",
    "os.execute('true')",
    "os.exit()",
    "os.getenv('HOME')",
    "os.remove('file')",
    "require('os').rename('a', 'b')",
    "dofile('file')",
    "loadfile('file')",
    "getfenv(0)",
    "setfenv(1, {})",
    "newproxy(true)",
    "string.dump(print)",
    "(''):dump()",
    "collectgarbage('stop')",
    "require('ffi')",
    "local wide = 1LL require('ffi')",
    "require('io')",
    "require('_G')",
    "require('jit.util')",
    "require('string.buffer')",
    "require('posix.unistd')",
    "loadstring('return io')()",
    "load(string.gmatch('return io', '.+'))()",
    "assert(loadstring(payload))",
  }) do
    it("is named in the error for a script that tries " .. reach, function()
      local job = run_body(reach, string.dump(function() end))
      assert.equal("failed", job.state)
      assert_contains("lua.sandbox", job.error.message)
    end)
  end

  it("refuses bytecode as a script, and from a reader", function()
    local bytecode = string.dump(loadstring("return {}"))
    local configuration = { scripts = { { name = "mod.lua", source = bytecode } }, lua = { sandbox = true } }
    support.assert_refused("invalid", "mod.lua: bytecode is not available", support.try_open(nil, configuration))
    assert.is_true(run_body("return load(string.gmatch(payload, '.+')) == nil", bytecode).result)
  end)

  it("leaves the rest of Lua and moonq working", function()
    local job = run_body(
      [[local text = ("%d"):format(bit.band(7, 5)) .. table.concat({ math.floor(1.5), os.date("!%Y", 0) })
      local object = setmetatable({}, { __index = { name = coroutine.wrap(function() return "co" end)() } })
      return { text, object.name, getmetatable(object) ~= nil,
        moonq.json.encode(moonq.array(require("table.new")(0, 0))), tostring(payload + 1),
        load("return value", "chunk", "t", { value = 3 })(), undefined == nil, rawget(_G, "jit") == nil }]],
      require("ffi").new("int64_t", 2 ^ 60)
    )
    assert.same({ "511970", "co", true, "[]", "1152921504606846977LL", 3, true, true }, job.result or job.error)
    assert.equal("fatal", run_body("error(moonq.fatal('no'))").error.kind)
  end)

  it("keeps one script from changing another's globals, libraries, modules or settings", function()
    local runtime = open({
      ["counter.lua"] = "count = 0 return {}",
      ["mods/a.lua"] = [[
        local moonq = require("moonq")
        secret, string.upper, math.pi, moonq.json.encode, moonq.settings.list[1] = 1, nil, 3, nil, "a"
        require("counter").mine, count = true, 5
        return { a = function()
          return { getmetatable("") or "hidden", getmetatable(moonq.array()) or "hidden",
            getmetatable(moonq.fatal()) or "hidden" }
        end }]],
      ["mods/b.lua"] = [[
        local moonq, counter = require("moonq"), require("counter")
        return { b = function()
          return { secret == nil, string.upper("a"), ("b"):upper(), math.pi > 3, moonq.json.encode(moonq.settings.list),
            counter.mine == nil, count }
        end }]],
    })
    assert.same({ "hidden", "hidden", "hidden" }, run(runtime, "a").result)
    assert.same({ true, "A", "B", true, "{}", true, 0 }, run(runtime, "b").result)
  end)

  it("holds a required module to the same rules", function()
    local runtime =
      open({ ["escape.lua"] = "return io", ["mods/a.lua"] = "return { it = function() require('escape') end }" })
    assert_contains("escape.lua:1: io is not available, because lua.sandbox is on", run(runtime, "it").error.message)
  end)

  it("still stops an endless loop, and a task that exceeds the memory limit", function()
    assert.equal("timeout", run_body("while true do pcall(error) end", nil, { timeout = "5ms" }).error.kind)
    assert.equal("memory", run_body("return ('x'):rep(1e9)").error.kind)
  end)

  it("gives shared bytes that can be read only within their bounds and their attempt", function()
    local runtime = support.open(
      [[function tasks.read(ctx, offset) kept = ctx:shared("map") return kept[offset] end
      function tasks.write(ctx) ctx:shared("map")[0] = 1 end
      function tasks.stale() return kept[0] end
      function tasks.sum(ctx)
        local bytes, size = ctx:shared("map")
        local sum = 0
        for i = 0, size * 1000 - 1 do sum = sum + bytes[i % size] end
        return sum
      end]],
      { lua = { sandbox = true } }
    )
    runtime:share("map", "\1\2\255")
    assert.same({ 255, 258000 }, { run(runtime, "read", 2).result, run(runtime, "sum").result })
    for _, offset in ipairs({ 3, -1, 0 / 0, "0" }) do
      assert_contains("outside the 3 shared bytes", run(runtime, "read", offset).error.message)
    end
    assert_contains("read-only", run(runtime, "write").error.message)
    assert_contains("valid for one attempt", run(runtime, "stale").error.message)
  end)
end)
