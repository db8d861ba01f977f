local process = require("spec.support.process")
local support = require("spec.support")

describe("the library of a worker", function()
  after_each(support.clean_up)

  local source = process.read("spec/cases/builtin_calls.lua")
  local in_host = assert(loadstring(source, "@calls.lua"))()

  for _, task in ipairs({ "insert", "sort", "concat", "load", "numerals" }) do
    it("gives LuaJIT's results and errors for " .. task, function()
      local job = support.run(support.open(nil, { scripts = { { name = "calls.lua", source = source } } }), task)
      assert.is_nil(job.error)
      support.assert_same_lines(in_host[task](), job.result)
    end)
  end

  it("keeps a loop around table.insert, table.concat and string.format in one trace", function()
    local job = support.run_body([[
      local function work(list)
        for i = 1, 1000 do
          table.insert(list, ("%d"):format(math.max(i, 2)) .. table.concat(list, "", i + 1, i) .. table.concat({ i }))
        end
      end
      jit.flush()
      work({})
      for number = 1, 20 do
        local trace = require("jit.util").traceinfo(number)
        if trace and trace.linktype == "loop" then
          return true
        end
      end]])
    assert.is_true(job.result)
  end)

  for call, message in pairs({
    ["table.insert({}, math.huge, 1)"] = "bad argument #2 to 'insert' (position out of bounds)",
    ["table.insert({}, 0 / 0, 1)"] = "position out of bounds",
    ["collectgarbage('x')"] = "bad argument #1 to 'collectgarbage' (invalid option 'x')",
    ["dofile({})"] = "bad argument #1 to 'dofile' (string expected, got table)",
    ["os.date(('x'):rep(65537))"] = "the format is longer than the limit of 64KiB",
    ["ctx:sleep(('0s'):rep(513))"] = "is not a duration",
    ["local t = {} for _ = 1, 21 do t = { t, t } end assert(ctx:enqueue('it', 1, t))"] = "than the limit of 1100000",
  }) do
    it("refuses " .. call, function()
      support.assert_contains(message, support.run_body(call).error.message)
    end)
  end

  for name, call in pairs({
    gsub = "('x'):gsub('x', recur)",
    sort = "table.sort({ 1, 2 }, recur)",
    format = "('%s'):format(object)",
    load = "error(select(2, load(recur)), 0)",
    time = "os.time(object)",
    enqueue_many = "ctx:enqueue_many({ object })",
    resume = "error(select(2, coroutine.resume(coroutine.create(recur))), 0)",
    wrap = "local _, err = pcall(coroutine.wrap(recur)) error(err:match('C stack.*'), 0)",
  }) do
    it("ends an endless recursion through " .. name .. " in the sandbox, and goes on working", function()
      local body = [[
        local depth, object = 0, {}
        local function recur() depth = depth + 1 %s end
        setmetatable(object, { __index = recur, __tostring = recur })
        local _, err = pcall(recur)
        for _ = 1, 5000 do string.format("%%d", 1) end
        return { err, depth }]]
      local job = support.run_body(body:format(call), nil, nil, { lua = { sandbox = true } })
      support.assert_contains("library calls are nested deeper than the limit of 2000", job.result[1])
      assert.near(2000, job.result[2], 1)
    end)
  end

  it("sorts the keys of a large JSON object, and finds a repeated one", function()
    local job = support.run_body([[
      local json, map, members = require("moonq").json, {}, {}
      for i = 1, 70000 do
        map[("%05d"):format(i)], members[i] = true, ('"%05d":true'):format(i)
      end
      local text = table.concat(members, ",")
      return { json.encode(map) == "{" .. text .. "}", select(2, json.decode("{" .. text .. ',"00007":1}')) }]])
    assert.is_true(job.result[1])
    support.assert_contains('duplicate key, "00007"', job.result[2])
  end)

  it("offers in the sandbox only functions that have been reviewed for ways to hold a worker", function()
    local runtime = support.open(
      [[function tasks.list(ctx, methods)
        local names, seen = {}, { [_G] = true }
        local function walk(prefix, members)
          for key, value in pairs(members) do
            if type(value) == "function" then
              names[prefix .. key] = true
            elseif type(value) == "table" and not seen[value] and value ~= tasks then
              seen[value] = true
              walk(prefix .. key .. ".", value)
            end
          end
        end
        walk("", _G)
        walk("moonq.", require("moonq"))
        walk("table.", { new = require("table.new"), clear = require("table.clear") })
        for _, name in ipairs(methods) do
          names["ctx." .. name] = type(ctx[name]) == "function" or nil
        end
        return names
      end]],
      { lua = { sandbox = true } }
    )
    local methods = support.run_body([[
      local names = {}
      for name in pairs(debug.getmetatable(ctx).__index) do names[#names + 1] = name end
      return names]]).result
    local unreviewed = support.run(runtime, "list", methods).result
    assert.is_true(unreviewed["table.sort"] and unreviewed["moonq.json.encode"] and unreviewed["ctx.log"])
    for _, names in pairs(dofile("spec/cases/reviewed_functions.lua")) do
      for name in names:gmatch("%S+") do
        unreviewed[name] = nil
      end
    end
    assert.same({}, unreviewed)
  end)
end)
