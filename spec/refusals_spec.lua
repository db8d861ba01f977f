-- Mistakes in a configuration, a command line or a task's call, and how each is worded.
local process = require("spec.support.process")
local support = require("spec.support")

local assert_contains, assert_refused = support.assert_contains, support.assert_refused

local function numbered(count, format)
  local items = {}
  for number = 1, count do
    items[number] = format:format(number)
  end
  return table.concat(items, ", ")
end

local function assert_usage_error(part, result)
  assert.same({ 2, "" }, { result.status, result.out })
  assert_contains(part, result.err)
end

describe("a configuration", function()
  after_each(support.clean_up)

  local function check(yaml)
    return support.command("check", { ["moonq.yaml"] = yaml })
  end

  for yaml, part in pairs({
    ["{[a]: 1}"] = "moonq.yaml:1:2: a key must be plain text",
    ["limits: {<<: 5}"] = "moonq.yaml:1:14: << takes a map or a list of maps",
    ["limits: {memory: 9999999999GiB}"] = "is too large",
    ["store: redis://:a%00b@127.0.0.1:1"] = "the URL contains a NUL byte",
    ["store: rocketmq://127.0.0.1:1/jobs"] = "the URL must end with its hosts",
  }) do
    it("is refused for " .. yaml, function()
      assert_usage_error(part, check(yaml))
    end)
  end

  for what, case in pairs({
    queues = { "queues: {default: {}, %s}", "q%d: {}", 999, 1000 },
    schedules = { "tasks: {t: {}}\nschedules: {%s}", "s%d: {every: 1h, task: t}", 1000, 1000 },
    hosts = { "http: {hosts: [%s]}", "h%d.test", 100, 100 },
  }) do
    it("may have as many " .. what .. " as the limit, and no more", function()
      local yaml, item, count, limit = unpack(case)
      local result = check(yaml:format(numbered(count, item)))
      assert.equal(0, result.status, result.err)
      assert_usage_error("more than the limit of " .. limit, check(yaml:format(numbered(count + 1, item))))
    end)
  end

  it("may nest a schedule's payload 32 deep, and no deeper", function()
    local function nested(depth)
      local yaml = "tasks: {t: {}}\nschedules: {s: {every: 1h, task: t, payload: %s%s}}"
      return check(yaml:format(("["):rep(depth), ("]"):rep(depth)))
    end
    assert.equal(0, nested(32).status)
    assert_usage_error("nested deeper than the limit of 32", nested(33))
  end)

  it("is valid without tasks, and moonq check notes that it has none", function()
    local result = check("workers: 1")
    assert.equal(0, result.status)
    assert_contains("the configuration is valid, but has no tasks", result.err)
  end)
end)

describe("a command line", function()
  after_each(support.clean_up)

  for words, part in pairs({
    ["enqueue echo -5"] = "unknown option -5; put -- before a negative number",
    ["enqueue echo -5 -wait"] = "unknown option -5; put -- before a negative number",
    ["stats -z"] = "unknown option -z; see moonq --help",
    ["enqueue echo --lines"] = "--task, --lines and --from-line go with --file",
    ["enqueue --file - --id 1maqmam7n9exj0qdyt6qetg000"] = "--id names one job, so it does not go with --file",
    ["schedules --next 100001"] = "--next takes at most 100000",
    ["schedules --from 2030-01-01"] = "has no time of day",
    ["schedules --from 2030-01-01T00:00:00Zulu"] = "is not a time",
    ["schedules --from 2200-01-01T00:00:00Z"] = "is outside the years 1970 to 2199",
    ["schedules --from 1970-01-01T00:00:00+01:00"] = "is outside the years 1970 to 2199",
    ["batch"] = "no script defines a task",
  }) do
    it(("is refused for %q"):format(words), function()
      assert_usage_error(part, support.command(words, { ["moonq.yaml"] = "workers: 1" }))
    end)
  end

  it("is refused with more than 256 scripts or job options", function()
    assert_usage_error("--script may be given at most 256 times", support.command("check" .. (" --script a"):rep(257)))
    assert_usage_error("more than 256 job options", support.command("enqueue echo" .. (" --after a"):rep(257)))
  end)

  it("fails if what it prints cannot be written", function()
    local result = process.run({ "sh", "-c", 'exec "$0" --help >/dev/full', process.moonq })
    assert.equal(1, result.status)
    assert_contains("cannot write the output: No space left on device", result.err)
  end)
end)

describe("a job", function()
  after_each(support.clean_up)

  it("is refused for a time in seconds that is out of range", function()
    local runtime = support.open("function tasks.it() end")
    for _, at in ipairs({ -1, 7258118400 }) do
      assert_refused("invalid", "is outside the years 1970 to 2199", runtime:enqueue("it", nil, { at = at }))
    end
  end)

  it("is refused with the path to a bad value, through keys that are not names", function()
    local runtime = support.open("function tasks.it() end")
    assert_refused("invalid", "payload[1.5]", runtime:enqueue("it", { [1.5] = print }))
    assert_refused("invalid", "payload[boolean]", runtime:enqueue("it", { [true] = print }))
  end)
end)

describe("a task", function()
  after_each(support.clean_up)

  it("has an error raised for a duration that is neither a number nor text", function()
    assert_contains("duration expected, got table", support.run_body("ctx:sleep({})").error.message)
  end)

  it("cannot decode more than 64 MiB of JSON", function()
    local job = support.run_body("return select(2, moonq.json.decode((' '):rep(64 * 2 ^ 20 + 1))), nil")
    assert.equal("the JSON is larger than the limit of 64MiB", job.result)
  end)

  it("cannot leave its ctx for on_stop to use", function()
    local script = support.script([[
      local kept
      function tasks.keep(ctx) kept = ctx end
      moonq.on_stop(function() kept:progress(1) end)]])
    local options = { input = '{"task": "keep"}\n' }
    local result = support.command("batch --workers 1 --script tasks.lua", { ["tasks.lua"] = script }, options)
    assert_contains("ctx can be used only while a task is running", result.err)
  end)

  it("cannot require a module of more than 16 MiB", function()
    local folder = process.folder({
      ["moonq.yaml"] = "scripts: [tasks.lua]",
      ["tasks.lua"] = support.script("require('large')"),
      ["large.lua"] = (" "):rep(16 * 2 ^ 20 + 1),
    })
    local result = support.command("check", nil, { folder = folder })
    assert_usage_error("large.lua is larger than the limit of 16MiB", result)
  end)
end)
