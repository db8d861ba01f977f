local dkjson = require("dkjson")
local moonq = require("moonq")
local new_project = require("spec.support.project")
local support = require("spec.support")

describe("moonq.json", function()
  it("sorts keys and writes the shortest number that reads back equal", function()
    assert.equal('{"1":3,"B":2,"a":1,"true":4}', moonq.json.encode({ a = 1, B = 2, [1] = 3, [true] = 4 }))
    local numbers = { 0.1, 1 / 3, 100, 1e21, 5e-324, 0.1 + 0.2, -2.5 }
    local text = "[0.1,0.3333333333333333,100,1e+21,5e-324,0.30000000000000004,-2.5]"
    assert.equal(text, moonq.json.encode(numbers))
    assert.same(numbers, moonq.json.decode(text))
  end)

  it("escapes control characters, and wraps what is not UTF-8 in Base64", function()
    local strings = { 'é "\\\n\0\127\194\155', "\255", "\255\254", "\255\254\253" }
    local text = [=[["é \"\\\n\u0000\u007f\u009b",{"$base64":"/w=="},{"$base64":"//4="},{"$base64":"//79"}]]=]
    assert.equal(text, moonq.json.encode(strings))
    assert.same(strings, moonq.json.decode(text))
  end)

  it("keeps null, empty arrays and large integers", function()
    local text = '{"a":[],"b":{},"c":null,"d":9223372036854775807}'
    assert.equal(moonq.null, moonq.json.decode(text).c)
    assert.equal(text, moonq.json.encode(moonq.json.decode(text)))
  end)

  it("returns a message for bad text, and raises on a bad value", function()
    support.assert_refused("invalid", "invalid JSON at column", moonq.json.decode("{oops"))
    support.assert_refused("invalid", "duplicate", moonq.json.decode('{"a": 1, "a": 2}'))
    support.assert_refused("invalid", "deeper than the limit of 32", moonq.json.decode(("["):rep(1e6)))
    support.assert_raises("value.f cannot be stored", function()
      moonq.json.encode({ f = print })
    end)
  end)

  it("raises, with the path, for a value that JSON cannot represent", function()
    for message, value in pairs({
      ["value cannot be JSON: it is NaN"] = 0 / 0,
      ['value.list[2]["a b"][7] cannot be JSON: it is infinite'] = { list = { 1, { ["a b"] = { [7] = -1 / 0 } } } },
      ['value cannot be JSON: two of its keys would both be "1"'] = { [1] = "a", ["1"] = "b" },
      ['value[1] cannot be JSON: two of its keys would both be "true"'] = { { [true] = 1, ["true"] = 2 } },
      ['its key "Infinity" is an infinite number'] = { [1 / 0] = 1 },
      ['its key "\\xff" is not UTF-8'] = { ["\255"] = 1 },
      ['its key "$base64" would be read back as a marked form'] = { ["$base64"] = "aGk=" },
      ['its key "$number:1" would be read back as a marked form'] = { ["$number:1"] = 1 },
    }) do
      support.assert_raises(message, function()
        moonq.json.encode(value)
      end)
    end
  end)

  it("leaves alone what only resembles a marked form", function()
    for _, text in ipairs({
      '{"$number":"12"}',
      '{"$number":"NaN","unit":"m"}',
      '{"$base64":{"$base64":"/w=="}}',
      '{"$base64:aGk=":1,"$boolean:yes":2,"$number:":3,"$number:01":4,"$number:NaN":5,"$ref":6}',
    }) do
      assert.equal(text, moonq.json.encode(moonq.json.decode(text)))
    end
  end)

  it("reads keys with a NUL, integers up to 2^64 - 1, a negative zero and every escape", function()
    assert.same({ ["a\0b"] = 1, a = 2 }, moonq.json.decode('{"a\\u0000b": 1, "a": 2}'))
    assert.equal("18446744073709551615ULL", tostring(moonq.json.decode("18446744073709551615")))
    assert.equal("-9223372036854775808LL", tostring(moonq.json.decode("-9223372036854775808")))
    assert.equal(-math.huge, 1 / moonq.json.decode("-0"))
    local escapes = [["\"\\\/\b\f\n\r\t\u0041\u00e9\u20AC\ud83c\udf19"]]
    assert.equal('"\\/\b\f\n\r\tAé€🌙', moonq.json.decode(escapes))
  end)

  it("says where and why a text is not JSON", function()
    for text, message in pairs({
      [""] = "column 1: a value is expected, but the text ends",
      ['["é", nul]'] = 'column 7: a value is expected before "nul]"',
      ["[1,]"] = "column 4: a value is expected",
      ["[01]"] = "column 3: a comma or ] is expected",
      ["1."] = "column 2: the end of the text is expected",
      ["1\0"] = "column 2: the end of the text is expected",
      ["[-Infinity]"] = "column 2: JSON has no NaN or Infinity",
      ['{\n  "a" 1\n}'] = "line 2, column 7: a colon is expected",
      ['{"a": 1,}'] = "column 9: a quoted key is expected",
      ['"a\nb"'] = "no closing quote",
      ['"a\tb"'] = "a control character in a string needs an escape",
      ['"\\x41"'] = "column 2: the escape is unknown",
      ['"\\u+041"'] = "column 2: the escape is unknown",
      ['"\\ud83c"'] = "half of a surrogate pair",
      ['"\\udf19\\ud83c"'] = "half of a surrogate pair",
      ['"\237\160\128"'] = "not UTF-8",
      ["18446744073709551616"] = "does not fit in 64 bits",
      ["-9223372036854775809"] = "does not fit in 64 bits",
      ["1e999"] = "does not fit in 64 bits",
      ['{"a\\u0000": 1, "b": 2, "\\u0061\\u0000": 3}'] = 'duplicate key, "a\\x00"',
      ['{"$number:1": 1, "$number:1.0": 2}'] = "duplicate key",
    }) do
      support.assert_refused("invalid", message, moonq.json.decode(text))
    end
  end)
end)

describe("a record's JSON", function()
  after_each(support.clean_up)

  -- Each value as Lua, and as a record shows it.
  local VALUES = {
    { "{ 0 / 0, 1 / 0, -1 / 0 }", '[{"$number":"NaN"},{"$number":"Infinity"},{"$number":"-Infinity"}]' },
    { '{ [1] = "a", ["1"] = "b", [true] = "c" }', '{"$boolean:true":"c","$number:1":"a","1":"b"}' },
    { '{ [1 / 0] = 1, ["null"] = 2 }', '{"$number:Infinity":1,"null":2}' },
    { '{ ["\\255"] = 1, ["$base64:/w=="] = 2 }', '{"$base64:/w==":1,"$base64:JGJhc2U2NDovdz09":2}' },
    { '{ ["$base64"] = "aGk=" }', '{"$base64:JGJhc2U2NA==":"aGk="}' },
    { '{ ["$number"] = "NaN" }', '{"$base64:JG51bWJlcg==":"NaN"}' },
    { '{ ["a\\0"] = -1 / (1 / 0), a = 18446744073709551615ULL }', '{"a":18446744073709551615,"a\\u0000":-0.0}' },
    { ("{"):rep(32) .. "0 / 0" .. ("}"):rep(32), ("["):rep(32) .. '{"$number":"NaN"}' .. ("]"):rep(32) },
  }

  local function project_with_values(yaml)
    local sources = {}
    for index, value in ipairs(VALUES) do
      sources[index] = value[1]
    end
    return new_project(yaml, "local values = {" .. table.concat(sources, ",") .. [[}
      local function same(one, other)
        if type(one) ~= "table" or type(other) ~= "table" then
          return type(one) == type(other) and tostring(one) == tostring(other)
        end
        for key, value in pairs(one) do if not same(value, other[key]) then return false end end
        for key in pairs(other) do if one[key] == nil then return false end end
        return true
      end
      function tasks.give(_, index) return values[index] end
      function tasks.find(_, payload)
        for index, value in ipairs(values) do if same(value, payload) then return index end end
      end
      function tasks.tell(ctx)
        ctx:log("info", "told", { ratio = 1 / 0 })
        return nil, { ratio = 0 / 0 }
      end
      function tasks.post(ctx) return ctx:http({ url = "http://127.0.0.1:1", json = { ratio = 0 / 0 } }) end]])
  end

  it("marks the values that JSON lacks, in a form that reads back as the same value", function()
    local project, indexes, texts = project_with_values(), {}, {}
    for index, value in ipairs(VALUES) do
      indexes[index], texts[index] = index, value[2]
    end
    indexes, texts = table.concat(indexes, "\n"), table.concat(texts, "\n")
    assert.equal(texts, project:command("batch --task give --results --ordered", { input = indexes }))
    assert.equal(indexes, project:command("batch --task find --results --ordered", { input = texts }))
  end)

  it("keeps marked values through a store, the HTTP API and --url", function()
    local project = project_with_values()
    local url = " --url " .. project:start_worker("--workers 1 --listen 0").err:match("listening on (%S+)")
    local jobs = {}
    for index, value in ipairs(VALUES) do
      local record = project:command({ "enqueue", "echo", value[2], "--wait", "--url", url:match("%S+$") })
      support.assert_contains('"result":' .. value[2] .. ",", record)
      jobs[index] = '{"task": "find", "tag": "file", "payload": ' .. value[2] .. "}"
    end
    project:command("enqueue --file -" .. url, { input = table.concat(jobs, "\n") })
    local finished = support.await(function()
      local records = project:records("jobs --tag file --state done" .. url)
      return #records == #VALUES and records
    end)
    for index, record in ipairs(finished) do
      assert.equal(index, record.result)
    end
  end)

  it("marks such values in log fields and in an error's data, and ctx:http refuses them", function()
    local project = project_with_values("log: {format: json}")
    local result = project:try("batch --ordered", { input = '{"task": "tell"}\n{"task": "post"}' })
    local told, posted = unpack(support.records(result.out))
    assert.same({ ratio = { ["$number"] = "NaN" } }, told.error.data)
    assert.same(told.error.data, dkjson.decode(told.error.message))
    support.assert_contains('"fields":{"ratio":{"$number":"Infinity"}}', result.err)
    support.assert_contains("value.ratio cannot be JSON: it is NaN", posted.error.message)
  end)

  it("writes numeric keys as text as long as no two collide", function()
    local project = new_project(nil, "function tasks.sparse() return { [1] = 1, [3] = 3, [false] = 0 } end")
    assert.equal('{"1":1,"3":3,"false":0}', project:command("batch --task sparse --results", { input = "1" }))
  end)
end)
