-- Long work on Redis, beside other jobs. LONG_JOBS raises the sizes, and then the lease is one second.
local new_project = require("spec.support.project")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local support = require("spec.support")

local outcome = support.outcome

local IS_FULL_SIZE = os.getenv("LONG_JOBS") ~= nil
local COUNT = tonumber(os.getenv("LONG_JOBS")) or 3000
local LEASE = IS_FULL_SIZE and "1s" or "10s"
local KEYS = "moonq:{all}:1:"

local YAML = "limits: {lease: " .. LEASE .. "}\nlog: {level: info}\ndefaults: {timeout: none}\n"
  .. "queues: {bulk: {}, first: {}, second: {}}\nkeep: {done: {count: 0}}"
local QUEUES = { bulk = {}, first = {}, second = {} }

local TASKS = [[
  function tasks.fan_out(ctx, count)
    note("parents", ctx.id)
    return ctx:step("fan out", function()
      local list = { { name = "head", task = "no_op", queue = "bulk" } }
      for index = 2, count do list[index] = { task = "no_op", queue = "bulk", after = { "head" } } end
      return #assert(ctx:enqueue_many(list))
    end)
  end
  function tasks.sum(ctx)
    local sum = 0
    for _, number in ipairs(ctx:inputs()) do sum = sum + number end
    note("sums", sum)
  end]]

local PRODUCER = [[
  local moonq = require("moonq")
  local store = { url = %q, timeout = "none" }
  local runtime = assert(moonq.open({ store = store, limits = { lease = "1h" }, workers = 0, queues = { bulk = {} } }))
  assert(runtime:enqueue_many(moonq.json.decode(io.open(arg[1]):read("*a"))))
  runtime:close()]]

local function entries(count, make)
  local list = {}
  for index = 1, count do
    list[index] = make(index)
  end
  return list
end

-- The last job adds up the results of all the others.
local function fan_in(count)
  local list = entries(count - 1, function(index)
    return { name = "n" .. index, task = "echo", payload = 1, queue = "bulk", key = tostring(index) }
  end)
  local after = entries(count - 1, function(index)
    return "n" .. index
  end)
  list[count] = { task = "sum", queue = "bulk", after = after }
  return list
end

describe("long work on Redis #full", function()
  local project, client, server

  before_each(function()
    project = new_project(YAML, TASKS, redis.start("slowlog-log-slower-than 5000\nslowlog-max-len 100000"))
    server = project.server
    client = project:open({ queues = QUEUES, limits = { lease = LEASE } })
  end)
  after_each(function()
    if IS_FULL_SIZE then
      local longest = 0
      for _, entry in ipairs(server:call("SLOWLOG", "GET", -1)) do
        longest = math.max(longest, entry[3])
      end
      print(("the longest call took %.1f ms"):format(longest / 1000))
    end
    support.clean_up()
  end)

  -- Two processes each run a job until the function returns, and neither may have to run it again.
  local function beside_running_jobs(action)
    local futures = {}
    for index, queues in ipairs({ "first,default", "second" }) do
      project:start_worker("--workers 2 --queues " .. queues):close_stream("err")
      futures[index] = assert(client:submit("gated", nil, { queue = queues:match("%a+") }))
    end
    project:await_notes("starts", 2)
    action()
    project:write("open")
    assert.same({ "done", "done" }, { outcome(futures[1]).state, outcome(futures[2]).state })
    assert.equal(2, #project:notes("starts"))
  end

  local function enqueue_keyed(count, key_count)
    for first = 1, count, 50000 do
      assert(client:enqueue_many(entries(math.min(50000, count - first + 1), function(index)
        return { task = "no_op", queue = "bulk", key = tostring((first + index) % key_count) }
      end)))
    end
  end

  -- Starts a process that enqueues the jobs as one batch, and withholds the reply that has this text.
  local function stall_producer(list, text)
    local relay = redis.start_relay(server)
    project:write("jobs.json", require("dkjson").encode(list))
    project:write("producer.lua", PRODUCER:format(relay.url))
    relay:command("hold " .. text)
    local command = { process.interpreter, project.folder .. "/producer.lua", project.folder .. "/jobs.json" }
    local producer = process.start(command)
    relay:await_done()
    return producer, relay
  end

  it("stores a task's workflow once, and lets no lease expire", function()
    beside_running_jobs(function()
      assert.equal(COUNT, support.run(client, "fan_out", COUNT).result)
    end)
    assert.same({ 1, COUNT - 1 }, { #project:notes("parents"), client:stats().queues.bulk.blocked })
  end)

  for _, command in ipairs({ "purge", "cancel" }) do
    for keys, key_count in pairs({ ["one key"] = 1, ["many keys"] = COUNT }) do
      it(("lets no lease expire in a %s of jobs with %s"):format(command, keys), function()
        local count = IS_FULL_SIZE and 3 * COUNT or COUNT / 2
        enqueue_keyed(count, key_count)
        beside_running_jobs(function()
          assert.equal(count, client[command](client, { queue = "bulk" }))
        end)
        assert.equal(0, client:stats().unfinished)
      end)
    end
  end

  for task, state in pairs({ no_op = "ready", fail = "failed" }) do
    it(("lets no lease expire when a job that keep deletes leaves its dependants %s"):format(state), function()
      local list = entries(COUNT, function()
        return { task = "no_op", queue = "bulk", after = { "head" } }
      end)
      table.insert(list, 1, { name = "head", task = task, retry = { count = 0 } })
      assert(client:pause("default"))
      assert(client:enqueue_many(list))
      beside_running_jobs(function()
        assert(client:resume("default"))
        support.await(function()
          return client:stats().queues.bulk[state] == COUNT
        end)
      end)
    end)
  end

  it("lets other jobs run while a batch is half written, and hands their results to the rest of it", function()
    local list = fan_in(COUNT)
    -- A duplicate is reported as soon as the second pass reaches it, which shows that writing has begun.
    list[1].unique, list[2].unique = "twin", "twin"
    local producer, relay = stall_producer(list, "replaces")
    assert.is_true(server:call("HLEN", KEYS .. "jobs") < COUNT / 2)
    assert.equal(COUNT - 1, client:stats().submitted)
    project:start_worker("--workers 2")
    assert.equal("meanwhile", support.run(client, "echo", "meanwhile").result)
    relay:command("release")
    assert.equal(0, producer:finish().status, producer.err)
    assert.same({ tostring(COUNT - 1) }, project:await_notes("sums", 1))
  end)

  it("is finished by others if its process is killed after the commit", function()
    -- Of a large batch's calls, only the commit has this word.
    stall_producer(fan_in(COUNT), "serial"):signal("SIGKILL")
    assert.equal(COUNT, #client:jobs())
    assert.same({}, server:keys("*agenda*"))
  end)

  it("is cleared by others if its process is killed before the commit", function()
    local producer = stall_producer(fan_in(COUNT), "stage_chunk")
    producer:signal("SIGKILL")
    producer:finish()
    -- As if a long time had passed.
    server:call("ZADD", KEYS .. "stagers", 0, server:call("ZRANGE", KEYS .. "stagers", 0, 0)[1])
    assert.same({ 0, 0 }, { client:stats().submitted, project:count_job_data() })
  end)

  it("reads a large job of a batch once to check it and once to write it, whatever comes with it", function()
    local list = entries(41, function(index)
      return { task = "no_op", key = tostring(index), payload = index == 21 and ("x"):rep(2 ^ 21) or nil }
    end)
    local producer = project:open({ workers = 0, limits = { payload = "4MiB" } })
    server:call("CONFIG", "SET", "slowlog-log-slower-than", 0)
    assert(producer:enqueue_many(list))
    local reads = {}
    for _, entry in ipairs(server:call("SLOWLOG", "GET", -1)) do
      local command, key, chunk = unpack(entry[4])
      if command == "LINDEX" and key:find("committed") then
        reads[chunk] = (reads[chunk] or 0) + 1
      end
    end
    -- The second chunk has the large job.
    assert.equal(2, reads["1"])
    assert.equal(41, client:stats().submitted)
  end)

  it("does not time out a request that waits behind the process's own", function()
    local relay = redis.start_relay(server)
    local distant = project:open({ store = { url = relay.url, timeout = "2s" } })
    relay:command("lag")
    relay:await_done()
    for index = 1, 700 do
      assert(distant:submit("no_op", nil, { key = tostring(index) }))
    end
    assert.equal(700, assert(distant:stats()).submitted)
  end)
end)
