local process = require("spec.support.process")
local support = require("spec.support")

-- Runs the task `it` and then `next`, in one state unless the first is stopped. Gives both jobs and the log.
local function run_batch(source, configuration)
  local batch = support.command("batch --workers 1", {
    ["tasks.lua"] = support.script('local ffi = require("ffi") function tasks.next() return kept or 0 end ' .. source),
    ["moonq.yaml"] = "scripts: [tasks.lua]\n" .. (configuration or ""),
  }, { input = '{"task": "it"}\n{"task": "next"}\n' })
  local first, second = batch.out:match("^(.-)\n(.-)\n$")
  local decode = require("moonq").json.decode
  return decode(assert(first, batch.err)), decode(second), batch.err
end

local WAYS_TO_SET = {
  ["a proxy's"] = "getmetatable(newproxy(true)).__gc = finalize",
  ["a proxy's second"] = "local m = getmetatable(newproxy(true)) m.__gc = type rawset(m, '__gc', finalize)",
  ["a shared proxy's"] = "shared = newproxy(true) newproxy(shared) getmetatable(shared).__gc = finalize",
  ["debug.setmetatable's"] = "debug.setmetatable(newproxy(), { __gc = finalize })",
  ["set after debug.setmetatable"] = "local m = {} debug.setmetatable(newproxy(), m) m.__gc = finalize",
  ["set a cycle after debug.setmetatable"] = "local p, m = newproxy(), {} debug.setmetatable(p, m) "
    .. "collectgarbage() m.__gc = finalize",
  ["set after debug.setfenv"] = "local p = debug.setfenv(newproxy(true), {}) "
    .. "collectgarbage() getmetatable(p).__gc = finalize",
  ["set after ffi.metatype"] = "local m = {} local new = ffi.metatype('struct { int x; }', m) m.__gc = finalize new()",
  ["ffi.gc's"] = "ffi.gc(ffi.new('int[1]'), finalize)",
  ["ffi.metatype's"] = "ffi.metatype('struct { int x; }', { __gc = finalize })()",
  ["a C module's"] = "getmetatable(io.stdout).__gc = finalize collectgarbage() io.tmpfile():close()",
}

describe("a finalizer", function()
  after_each(support.clean_up)

  for way, code in pairs(WAYS_TO_SET) do
    it(("that raises is logged and harms no job, if it is %s"):format(way), function()
      local job, next_job, log = run_batch(([[function tasks.it()
        local function finalize() kept = 1 error("cannot let go") end
        ;(function() %s end)()
        for i = 1, 1e9 do garbage = { i } if kept then return "unharmed" end end
      end]]):format(code))
      assert.same({ "unharmed", 1 }, { job.result, next_job.result })
      support.assert_contains("a finalizer raised an error: tasks.lua:2: cannot let go", log)
    end)
  end

  it("that raises is logged and harms no job, if it is of a C module that the job has just loaded", function()
    local folder = process.folder({
      ["brittle.c"] = [[#include <lauxlib.h>
        static int finalize(lua_State *state) {
          luaL_dostring(state, "kept = 1");
          return luaL_error(state, "cannot let go");
        }
        static int make(lua_State *state) {
          lua_newuserdata(state, 1);
          luaL_setmetatable(state, "brittle");
          return 1;
        }
        int luaopen_brittle(lua_State *state) {
          luaL_newmetatable(state, "brittle");
          lua_pushcfunction(state, finalize);
          lua_setfield(state, -2, "__gc");
          lua_pushcfunction(state, make);
          return 1;
        }]],
    })
    local compile = "cc -shared -fPIC $(pkg-config --cflags luajit) brittle.c -o brittle.so"
    assert.equal(0, process.run({ "sh", "-c", compile }, { folder = folder }).status)
    local job, _, log = run_batch(
      [[function tasks.it()
        collectgarbage()
        require("brittle")()
        for i = 1, 1e9 do garbage = { i } if kept then return "unharmed" end end
      end]],
      ("lua: {cpath: [%q]}"):format(folder .. "/?.so")
    )
    assert.equal("unharmed", job.result)
    support.assert_contains("a finalizer raised an error: cannot let go", log)
  end)

  it("is looked for in a large registry whose values change type", function()
    local job, _, log = run_batch(
      [[local registry = debug.getregistry()
      for i = 1000, 2000 do registry[-i] = {} end
      function tasks.it()
        for _, value in ipairs({ {}, "text", 1, true, print }) do
          registry[1] = value
          collectgarbage()
        end
      end]],
      "tasks: {it: {timeout: 5s}}"
    )
    assert.equal("done", job.state, log)
  end)

  it("is looked for without harm when the Lua stack is nearly full", function()
    local job, next_job = run_batch([[
      local function down(levels, call) return 1 + (levels > 0 and down(levels - 1, call) or call()) end
      jit.off(down)
      local function churn() for i = 1, 1e5 do garbage = { i } end return 0 end
      function tasks.it()
        local fits, overflows = 1, 65536
        while overflows - fits > 1 do
          local levels = math.floor((fits + overflows) / 2)
          if pcall(down, levels, function() return 0 end) then fits = levels else overflows = levels end
        end
        churn()
        return down(fits - 2, churn) > 0
      end]])
    assert.same({ true, "done" }, { job.result, next_job.state })
  end)

  it("that raises something else than a string is logged with its type", function()
    local job, _, log = run_batch("function tasks.it() ffi.gc(ffi.new('int[1]'), error) collectgarbage() end")
    assert.equal("done", job.state)
    support.assert_contains("a finalizer raised an error, which is a cdata", log)
  end)

  it("that loops is stopped with the job that it holds up, and the traceback names it", function()
    local job, next_job, log = run_batch(
      [[function tasks.it() ffi.gc(ffi.new("int[1]"), function()
        while true do end end)
        collectgarbage() end]],
      "tasks: {it: {timeout: 500ms}}"
    )
    assert.same({ "timeout", "done" }, { job.error.kind, next_job.state })
    support.assert_contains("tasks.lua:2", job.error.traceback)
    support.assert_contains("a finalizer did not end in time, and was stopped", log)
  end)

  it("that loops as its state closes does not keep the others from running", function()
    local path = process.folder() .. "/written"
    local runtime = support.open(
      [[file = io.open(moonq.settings.path, "w")
      file:write("flushed at close")
      local ffi = require("ffi")
      loopers = {}
      for i = 1, 20000 do loopers[i] = ffi.gc(ffi.new("int[1]"), function() while true do end end) end
      function tasks.it() end]],
      { settings = { path = path }, limits = { load = "1s" } }
    )
    assert(runtime:close())
    assert.equal("flushed at close", process.read(path))
  end)
end)
