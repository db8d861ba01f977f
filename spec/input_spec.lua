local new_project = require("spec.support.project")
local support = require("spec.support")

local assert_contains, records = support.assert_contains, support.records

local SCRIPT = support.script([[
  function tasks.echo(_, value) return value end
  function tasks.size(_, value) return #value end
  function tasks.hold(ctx) print("holding") ctx:sleep("1h") end]])

local function start(flags, input, yaml)
  local files = { ["tasks.lua"] = SCRIPT, ["moonq.yaml"] = yaml }
  return support.start_command("batch --script tasks.lua --ordered " .. flags, files, { input = input })
end

-- What became of each value, such as `1="a" 4=rejected`.
local function outcomes(flags, input, yaml)
  local words = {}
  for text in start(flags, input, yaml):finish().out:gmatch("[^\n]+") do
    local record = records(text)[1]
    words[#words + 1] = record.line .. "=" .. (text:match('"result":(.*),"started_at"') or record.state)
  end
  return table.concat(words, " ")
end

local function message_of(flags, input)
  return records(start(flags, input):finish().out)[1].error.message
end

local function job(payload)
  return ('{"task": "echo", "payload": %s}'):format(payload)
end

describe("a file of jobs", function()
  after_each(support.clean_up)

  it("has one payload for each JSON value, however the value is laid out", function()
    for _, text in ipairs({
      '{"ids": [1, 2], "s": "]\\"}"}',
      '{\n  "ids": [\n    1,\n    2\n  ],\n  "s": "]\\"}"\n}',
      '{\r\n\t"ids": [\r\n\t\t1,\r\n\t\t2\r\n\t],\r\n\r\n\t"s": "]\\"}"\r\n}\r',
      '{\n"ids": [\n1,\n2\n],\n"s":\n"]\\"}"\n}',
      '  { "ids" : [ 1\n  , 2 ]\n  , "s"\n: "]\\"}" }  ',
    }) do
      local _, newlines = text:gsub("\n", "")
      local expected = ('1={"ids":[1,2],"s":"]\\"}"} %d=["a"]'):format(newlines + 2)
      assert.equal(expected, outcomes("--task echo", text .. '\n[\n  "a"\n]'))
    end
  end)

  it("has a job in each item of an array, on the line where the item begins", function()
    assert.equal("1=1 1=2 2=3", outcomes("", ("[%s,%s]\n%s"):format(job(1), job(2), job(3))))
    assert.equal("2=1 3=2", outcomes("", ("[\n%s,\n%s\n]\n[]\n"):format(job(1), job(2))))
    local indented = '[\n  {\n    "task": "echo",\n    "payload": [1]\n  },\n  ' .. job(2) .. "]"
    assert.equal("2=[1] 6=2", outcomes("", indented))
  end)

  it("rejects only the invalid item of an array", function()
    local long = job('"' .. ("x"):rep(1e5) .. '"')
    local items = { job(1), job("NaN"), "5", '{"task": "ecko"}', job('"\\q"'), long, job(6) }
    local input = "[" .. table.concat(items, ", ") .. "]"
    assert.equal("1=1" .. (" 1=rejected"):rep(5) .. " 1=6", outcomes("", input, "limits: {payload: 1KiB}"))
    assert.equal(3, records(start("", input):finish().out)[3].place)
    assert_contains("line 1:3 was rejected", start("--results", input):finish().err)
  end)

  it("rejects an item that repeats the id of an earlier one on its line", function()
    local item = '{"task": "echo", "payload": 1, "id": "1mas2qchywhk476hh924yy0000"}'
    assert.equal("1=1 1=rejected", outcomes("", ("[%s, %s]"):format(item, item)))
  end)

  it("has a bad value rejected whole, and goes on at the next unindented line", function()
    for _, bad in ipairs({
      '{\n  "ids": [\n    1\n    2\n  ]\n}',
      '{\n  "name": "no end,\n  "ids": [\n    2\n  ]\n}',
      '{\n  "ids": [\n    1]],\n    2\n  ]\n}',
      '{\n  "ids": [\n    1,\n    2',
      '{\n"a": oops,\n"ids": [\n1,\n2\n]\n}',
      'ids = [\n  1,\n  2\n]',
      '    1,\n    2\n  ]\n}',
      "first\n  2",
      '{"ids": [1, 2',
      '{"ids": [1,',
      '{"ids":',
      '{"ids',
      "12 Main Street",
      "1,2",
      '{"a": 1},',
      "[\n" .. ("  1,\n"):rep(30000) .. "  2\n]",
      "[\n" .. ("1,\n"):rep(30000) .. "2\n]",
    }) do
      local line = select(2, bad:gsub("\n", "")) + 2
      assert.equal(
        ("1=rejected %d=[7] %d=8"):format(line, line + 3),
        outcomes("--task echo", bad .. "\n[\n  7\n]\n8\n", "limits: {payload: 1KiB}"),
        bad:sub(1, 80)
      )
    end
  end)

  it("does not lose the last line when the line before it is truncated", function()
    assert.equal("1=rejected 2=rejected 3=3", outcomes("", '{"task": "echo", "payload":\n{"payload": [\n' .. job(3)))
  end)

  it("goes on after a bad line when every line is indented", function()
    assert.equal("1=1 2=rejected 3=3", outcomes("--task echo", "  1\n  oops\n  3\n"))
  end)

  it("has a bad value rejected whole when the good one before it is indented deeper", function()
    assert.equal("1=1 2=rejected 6=8", outcomes("--task echo", "    1\n[\n  2\n  3\n]\n8\n"))
  end)

  it("does not reject the line after a truncated line", function()
    assert_contains("at column 8: a value is expected", message_of("--task echo", '{"ids":\n{"ids": 1}\n2\n'))
  end)

  it("skips the rest of an array whose structure is broken", function()
    local broken = '{"task": "echo", "payload": [1]], ' .. job(2) .. "}"
    assert.equal("1=0 1=rejected 2=4", outcomes("", ("[%s, %s, %s]\n%s"):format(job(0), broken, job(3), job(4))))
    assert.equal("2=0 3=rejected 6=4", outcomes("", ("[\n%s,\n{oops},\n%s\n]\n%s"):format(job(0), job(3), job(4))))
    assert.equal("2=0 3=rejected 5=4", outcomes("", ("[\n %s\n %s\n]\n%s"):format(job(0), job(3), job(4))))
    assert.equal("1=0 1=rejected 2=4", outcomes("", ("[%s\n%s"):format(job(0), job(4))))
    assert_contains("the rest of the array is passed over", message_of("", "[{oops}]"))
    assert_contains("has no closing ]", message_of("", "["))
  end)

  it("names the line of the input in a message about an indented value", function()
    assert_contains("at line 5, column 3", message_of("--task echo", '\n\n[\n  1\n  2\n]'))
  end)

  it("suggests --lines for plain text and CSV", function()
    for _, text in ipairs({ "a.png", "name,size", '"a","b"', "1;2", "[INFO] started" }) do
      assert_contains("add --lines", message_of("--task echo", text))
    end
    assert_contains("give --task NAME --lines", message_of("", "name,size"))
    assert_contains("give --task NAME", message_of("", "12"))
    assert.is_nil(message_of("", '{"task": echo}'):find("--lines", 1, true))
  end)

  it("does not count indentation against the limit", function()
    local input = "[\n" .. ((" "):rep(100) .. "1,\n"):rep(999) .. "1]"
    assert.equal("1=1000", outcomes("--task size", input, "limits: {payload: 1KiB}"))
  end)

  it("reads the same wherever a read of the input ends", function()
    local sample = '\239\187\191[{"task": "echo", "payload": "\\\\\\""},\n true]\n{"payload":\n' .. job("null") .. "\n"
    local READ_SIZE, parts, size = 65536, {}, 0
    for offset = 1, #sample do
      parts[offset] = (" "):rep(offset * READ_SIZE - offset - size - 1) .. "\n" .. sample
      size = size + #parts[offset]
    end
    local expected = (' ="\\\\\\"" =rejected =rejected =null'):rep(#sample):sub(2)
    assert.equal(expected, (outcomes("", table.concat(parts)):gsub("%d+=", "=")))
  end)

  it("reports each job of an array, and each invalid line, while the input is still open", function()
    local child = start("--results", true)
    child:send("{oops\n")
    child:await("err", "line 1 was rejected")
    child:send("[" .. job('"one"'))
    child:await("out", "one")
    child:send(", " .. job('"two"') .. "]")
    child:await("out", "two")
    assert.equal(1, child:finish().status)
  end)

  it("resumes in the middle of an array that is on one line", function()
    local function input(third)
      return ("[%s, %s, %s, %s]\n%s\n"):format(job(1), job(2), third, job(4), job(5))
    end
    local child = start("--results --workers 1", input('{"task": "hold"}'), "limits: {shutdown_grace: 1ms}")
    child:await("err", "holding")
    child:signal("SIGINT")
    assert.same({ 130, "1\n2\n" }, { child:finish().status, child.out })
    assert_contains("--from-line 1:3\n", child.err)
    assert.equal("1=3 1=4 2=5", outcomes("--from-line 1:3", input(job(3))))
  end)

  it("resumes after an indented value, and never inside one", function()
    assert.equal("5=3", outcomes("--task echo --from-line 2", "[\n  1,\n  2\n]\n3"))
  end)

  it("is read the same way by enqueue, with and without --url", function()
    local project = new_project()
    local url = project:start_worker("--workers 1 --listen 0").err:match("listening on (%S+)")
    project:write("payloads", '{\n  "ids": [\n    1,\n    2\n  ]\n}\n[\n  3\n  4\n]\n"a b"')
    project:write("jobs", '[\n  {\n    "task" : "echo",\n    "payload" : [ 5 ]\n  }, ' .. job(6) .. "]")
    for tag, flags in pairs({ near = "", far = " --url " .. url }) do
      local result = project:try("enqueue --task echo --file payloads --tag " .. tag .. flags)
      assert.equal(1, result.status)
      assert_contains("line 7 was rejected", result.err)
      local printed = project:records("enqueue --file jobs --tag " .. tag .. flags)
      assert.same({ 2, 5 }, { printed[1].line, printed[2].line })
      local payloads = {}
      for index, record in ipairs(project:records("jobs --tag " .. tag)) do
        payloads[index] = record.payload
      end
      assert.same({ { ids = { 1, 2 } }, "a b", { 5 }, 6 }, payloads)
    end
  end)
end)
