-- Jobs go on coming and running while the server or the connection to it fails.
local new_project = require("spec.support.project")
local redis = require("spec.support.redis")
local support = require("spec.support")

local assert_refused, outcome = support.assert_refused, support.outcome

local DURABLE = "appendfsync always"
local MOST_UNCONFIRMED, JOBS_BETWEEN_FAULTS = 100, tonumber(os.getenv("FAULT_JOBS")) or 300

local TASKS = [[
  function tasks.double(ctx, number)
    if number % 10 == 0 and ctx.attempt == 1 then return nil, "once" end
    return number * 2
  end]]

-- A client that keeps submitting, and two processes of workers.
local Load = {}
Load.__index = Load

local function start_load(store, replicas)
  local yaml = "store: {url: '%s', timeout: 1s, replicas: %d}\nkeep: {done: {count: 1e9}}\n"
    .. "defaults: {retry: {count: 1, delay: 1ms}}"
  local project = new_project(yaml:format(store.url, replicas or 0), TASKS, store)
  return setmetatable({
    project = project,
    client = project:open({ store = { timeout = "1s", replicas = replicas } }),
    workers = { project:start_worker("--workers 2"), project:start_worker("--workers 2") },
    sent = 0,
    answered = 0,
    stored = 0,
    accepted = {},
  }, Load)
end

function Load:feed()
  while self.sent - self.answered < MOST_UNCONFIRMED do
    local number = self.sent + 1
    local future = assert(self.client:submit("double", number))
    future:on_stored(function(is_stored)
      self.answered = self.answered + 1
      self.stored = self.stored + (is_stored and 1 or 0)
      self.accepted[future.id] = is_stored and number or nil
    end)
    self.sent = number
  end
  assert(self.client:poll())
  for _, worker in ipairs(self.workers) do
    worker:read(0)
  end
end

function Load:feed_until(condition)
  support.await(function()
    self:feed()
    return condition()
  end)
end

function Load:store_more()
  local goal = self.stored + JOBS_BETWEEN_FAULTS
  self:feed_until(function()
    return self.stored >= goal
  end)
end

-- The same workers must finish every job that was accepted. Returns how many were.
function Load:finish()
  self:store_more()
  support.poll_until(self.client, function()
    return self.answered == self.sent
  end)
  support.await(function()
    return self.client:drain(support.timeout)
  end)
  local results, count = {}, 0
  for _, job in ipairs(assert(self.client:jobs())) do
    assert.is_nil(results[job.id])
    results[job.id] = job.result or job.state
  end
  for id, number in pairs(self.accepted) do
    assert.equal(number * 2, results[id])
    count = count + 1
  end
  for _, worker in ipairs(self.workers) do
    worker:signal("SIGTERM")
    assert.equal(0, worker:finish().status, worker.err)
  end
  return count
end

local function assert_survives(store, times, fault)
  local load = start_load(store)
  for _ = 1, times do
    load:store_more()
    fault(load)
  end
  local count = load:finish()
  assert.same({ load.sent, load.sent }, { count, load.client:stats().submitted })
  return load
end

describe("Redis under load loses no job to #full", function()
  after_each(support.clean_up)

  it("kill -9 and a restart", function()
    local server = redis.start(DURABLE)
    local load = assert_survives(server, 3, function(load)
      server:kill()
      load:feed_until(function()
        return load.workers[1].err:find("when it is back")
      end)
      server:start()
    end)
    support.assert_contains("the store is back", load.workers[1].err)
  end)

  it("SCRIPT FLUSH", function()
    local server = redis.start(DURABLE)
    assert_survives(server, 5, function()
      server:call("SCRIPT", "FLUSH")
    end)
  end)

  for fault, times in pairs({ drop = 20, silence = 2 }) do
    it(fault == "drop" and "dropped replies" or "connections that go silent", function()
      local relay = redis.start_relay(redis.start(DURABLE))
      assert_survives(relay, times, function(load)
        relay:command(fault)
        load:feed_until(function()
          return relay:is_done()
        end)
      end)
    end)
  end

  it("moving the queue's slot", function()
    local cluster = redis.start_cluster(DURABLE)
    assert_survives(cluster, 2, function(load)
      local source = cluster:locate("default")
      cluster:move("default", function()
        load:feed()
      end)
      assert.are_not.equal(source, cluster:locate("default"))
    end)
  end)

  it("a Sentinel failover, with the wait for a replica", function()
    local master = redis.start(DURABLE)
    local replica = redis.start_replica(master, DURABLE)
    local sentinel = redis.start_sentinel(master)
    support.await(function()
      return (sentinel:call("SENTINEL", "REPLICAS", "jobs")[1] or {})[2] == replica.address
    end)
    local load = start_load({ url = ("redis+sentinel://%s/jobs"):format(sentinel.address) }, 1)
    load:store_more()
    master:kill()
    load:feed_until(function()
      return sentinel:call("SENTINEL", "get-master-addr-by-name", "jobs")[2] == tostring(replica.port)
    end)
    redis.start_replica(replica)
    load:store_more()
    assert.is_true(load:finish() >= 3 * JOBS_BETWEEN_FAULTS)
  end)
end)

describe("a Redis that is down #full", function()
  local server, project

  before_each(function()
    server = redis.start(DURABLE)
    project = new_project(("store: {url: '%s', timeout: 100ms}"):format(server.url), nil, server)
    server:kill()
  end)
  after_each(support.clean_up)

  it("makes enqueue unavailable, while submit waits for it in the background", function()
    local client = project:open({ store = { timeout = "100ms" } })
    local future = assert(client:submit("echo", "kept"))
    assert_refused("unavailable", server.address .. " cannot be reached: Connection refused", client:enqueue("echo"))
    assert_refused("unavailable", "cannot be reached", client:stats())
    server:start()
    project:start_worker()
    assert.equal("kept", outcome(future).result)
  end)

  it("has run wait, and say so once", function()
    local worker = project:start_worker()
    worker:await("err", "when it is back")
    server:start()
    support.run(project:open(), "echo")
    worker:signal("SIGTERM")
    assert.equal(0, worker:finish().status)
    assert.equal(1, select(2, worker.err:gsub("cannot be reached", "")))
    assert.equal(1, select(2, worker.err:gsub("the store is back", "")))
  end)

  it("does not hold up a shutdown", function()
    local worker = new_project(("store: {url: '%s', timeout: none}"):format(server.url)):start_worker()
    worker:await("err", "when it is back")
    worker:signal("SIGTERM")
    assert.equal(0, worker:finish().status)
  end)
end)

describe("a process on Redis #full", function()
  after_each(support.clean_up)

  it("takes over the job of one that has died, once its lease has run out, without using an attempt", function()
    local project = new_project("limits: {lease: 400ms}", nil, "redis")
    local client, first = project:open(), project:start_worker()
    local future = client:submit("gated")
    project:await_notes("starts", 1)
    local second = project:start_worker()
    first:signal("SIGKILL")
    project:await_notes("starts", 2)
    project:write("open")
    assert.same({ second.id, 1, 1 }, { outcome(future).result, outcome(future).attempts, project:count_crashes() })
  end)

  it("takes a job for which nobody has woken it", function()
    local project, idle_key = new_project("limits: {lease: 400ms}", nil, "redis"), "moonq:{all}:1:hungry:default"
    project:start_worker()
    support.await(function()
      return project.server:call("DEL", idle_key) == 1
    end)
    project:command("enqueue echo --wait")
  end)

  it("goes on with its jobs and schedules when the server has lost everything", function()
    local project = new_project("limits: {lease: 400ms}\nschedules: {often: {every: 20ms, task: mark}}", nil, "redis")
    project:start_worker()
    project:await_notes("marks", 1)
    project.server:call("FLUSHALL")
    project:await_notes("marks", #project:notes("marks") + 3)
    assert.equal(1, project:records("stats")[1].workers)
  end)

  it("leaves the old master as soon as a planned failover is announced", function()
    local master = redis.start()
    local replica = redis.start_replica(master)
    local sentinel = redis.start_sentinel(master)
    local client = new_project(nil, nil, { url = ("redis+sentinel://%s/jobs"):format(sentinel.address) }):open()
    support.await(function()
      return sentinel:try("SENTINEL", "FAILOVER", "jobs") == "OK"
    end)
    support.await(function()
      return sentinel:log():find("+switch-master", 1, true)
    end)
    assert(client:enqueue("echo"))
    assert.same({ 1, 0 }, { replica:call("HLEN", "moonq:{all}:1:ids"), master:call("HLEN", "moonq:{all}:1:ids") })
  end)

  it("gets unknown and the id when too few replicas answer, and sending that again makes one job", function()
    local project = new_project(nil, nil, "redis")
    local client = project:open({ store = { replicas = 1, timeout = "2s" } })
    local _, message, code, id = client:enqueue("echo")
    assert_refused("unknown", "only 0 of the 1 in store.replicas", nil, message, code)
    redis.start_replica(project.server)
    support.await(function()
      return client:enqueue("echo", nil, { id = id })
    end)
    assert.equal(1, #client:jobs())
  end)

  it("stores again once a replica is back, though that is a distant one and nothing times out", function()
    local project = new_project(nil, nil, "redis")
    local client = project:open({ store = { replicas = 1, timeout = "none" }, limits = { lease = "4s" } })
    assert_refused("unknown", "only 0 of the 1", client:enqueue("echo"))
    local relay = redis.start_relay(project.server)
    redis.start_replica(relay)
    relay:command("lag")
    support.await(function()
      return relay:is_done()
    end)
    support.await(function()
      return client:enqueue("echo")
    end)
  end)

  it("survives any reply", function()
    local relay = redis.start_relay(redis.start())
    local client = new_project(nil, nil, relay):open({ workers = 1, store = { timeout = "400ms" } })
    local now = "\163now\179" .. ("1"):rep(19)
    local replies = { "+OK\r\n", ":7\r\n", "$-1\r\n", "*1\r\n*0\r\n", "HTTP/1.1 400\r\n", "-\r\n", "$9\r\ncut" }
    local malformed_claims = "\164data\129\166groups\145\130\165queue\167default\166places\145\1"
    for _, packed in ipairs({
      "\193",
      "\221\0\1\0\0",
      "\130" .. now .. "\166result\1",
      "\131" .. now .. "\166result\129\170is_applied\195" .. malformed_claims,
    }) do
      replies[#replies + 1] = "$" .. #packed .. "\r\n" .. packed .. "\r\n"
    end
    for _, reply in ipairs(replies) do
      relay:command("say " .. reply:gsub(".", function(byte)
        return ("%02x"):format(byte:byte())
      end))
      support.await(function()
        client:stats()
        return relay:is_done()
      end)
    end
    assert.equal("well", support.run(client, "echo", "well").result)
  end)
end)
