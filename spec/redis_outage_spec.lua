-- What goes on while Redis refuses, forgets or has lost a node.
local new_project = require("spec.support.project")
local redis = require("spec.support.redis")
local support = require("spec.support")

local assert_refused, outcome = support.assert_refused, support.outcome

local SHORT_LEASE = { lease = "600ms" }

describe("a Redis that refuses subscriptions #full", function()
  after_each(support.clean_up)

  it("is polled by workers and futures, until it allows them", function()
    local server = redis.start("user default on nopass ~* &* +@all -subscribe")
    local project = new_project(nil, nil, server)
    local client, worker = project:open(), project:start_worker()
    for number = 1, 3 do
      assert.equal(number, support.run(client, "echo", number).result)
    end
    server:call("ACL", "SETUSER", "default", "+subscribe")
    support.await(function()
      return #server:call("PUBSUB", "CHANNELS") == 2
    end)
    assert.equal("heard", support.run(client, "echo", "heard").result)
    worker:signal("SIGTERM")
    assert.equal(1, select(2, worker:finish().err:gsub("polling until a subscription is allowed", "")))
  end)
end)

describe("a Redis whose clock leaps forward #full", function()
  after_each(support.clean_up)

  it("costs no running job its lease", function()
    local project = new_project(nil, nil, "redis")
    local step_clock = project.server:restart_with_fake_clock()
    local client = project:open()
    project:start_worker()
    local gated = assert(client:submit("gated"))
    support.await_progress(client, gated.id)
    step_clock("+1h")
    assert.is_true(project.server:call("TIME")[1] - os.time() > 3000)
    assert.same({ 1, "running" }, { client:stats().queues.default.running, client:job(gated.id).state })
    project:write("open")
    assert.same({ "done", 1 }, { outcome(gated).state, #project:notes("starts") })
  end)
end)

describe("a future on Redis #full", function()
  local project, client

  before_each(function()
    project = new_project("limits: {lease: 600ms}", nil, redis.start("appendonly no"))
    client = project:open({ limits = SHORT_LEASE })
  end)
  after_each(support.clean_up)

  local function submit(task, payload)
    local future = assert(client:submit(task, payload))
    assert(support.stored(client, future))
    return future
  end

  local function assert_lost(future)
    assert_refused("not_found", "the store has lost the job", future:wait(support.timeout))
  end

  local function cut_connections()
    project.server:call("CLIENT", "KILL", "TYPE", "normal")
  end

  it("ends when a flush has taken its job, and so does --wait", function()
    local future, waiter = submit("echo"), project:start("enqueue echo --wait")
    support.await(function()
      return client:stats().submitted == 2
    end)
    project.server:call("FLUSHALL")
    assert_lost(future)
    assert.equal(1, waiter:finish().status)
    support.assert_contains("the store has lost the job", waiter.out .. waiter.err)
  end)

  it("ends when a restart has taken its job, while one whose job was saved goes on", function()
    local saved = submit("echo", "saved")
    project.server:call("SAVE")
    local lost = {}
    for index = 1, 300 do
      lost[index] = submit("echo")
    end
    project.server:kill()
    project.server:start()
    for _, future in ipairs(lost) do
      assert_lost(future)
    end
    project:start_worker()
    assert.equal("saved", outcome(saved).result)
  end)

  it("learns of its job's end though the server has forgotten that it waits", function()
    local ended, running = submit("echo", "ended"), submit("gated")
    project.server:call("DEL", "moonq:{all}:1:watchers")
    project:start_worker()
    project:await_notes("starts", 1)
    support.await_state(client, ended.id, "done")
    cut_connections()
    assert.equal("ended", outcome(ended).result)
    project:write("open")
    assert.equal("done", outcome(running).state)
  end)
end)

describe("a Redis Cluster with a node that #full", function()
  local QUEUES = { pager = {} }
  local YAML = "limits: {lease: 4s}\nqueues: {pager: {}}"
  local cluster

  redis.share(lazy_setup, lazy_teardown, function()
    cluster = redis.start_cluster("appendfsync always\ncluster-node-timeout 600000")
    cluster.url = ("redis+cluster://%s,%s"):format(cluster[1].address, cluster[2].address)
  end)
  after_each(function()
    support.clean_up()
    for _, node in ipairs(cluster) do
      node.child:signal("SIGCONT")
      node:call("FLUSHALL")
    end
  end)

  local FAULTS = {
    ["is silent"] = function(node)
      node.child:signal("SIGSTOP")
      return function()
        node.child:signal("SIGCONT")
      end
    end,
    -- A node that has no room for a client closes each new connection.
    ["takes no connections"] = function(node)
      local operator = node:connect()
      operator("CONFIG", "SET", "maxclients", 1)
      operator("CLIENT", "KILL", "TYPE", "normal")
      operator("CLIENT", "KILL", "TYPE", "pubsub")
      return function()
        operator("CONFIG", "SET", "maxclients", 1000)
        operator()
      end
    end,
  }

  for fault, begin_fault in pairs(FAULTS) do
    for failing, healthy in pairs({ default = "pager", pager = "default" }) do
      it(("%s holds up only its queue %s"):format(fault, failing), function()
        local node = cluster:locate(failing)
        assert.are_not.equal(node, (cluster:locate(healthy)))
        local project = new_project(YAML, nil, cluster)
        local client = project:open({ queues = QUEUES, limits = { lease = "4s" } })
        project:start_worker("--workers 3")
        local gated = assert(client:submit("gated", nil, { queue = healthy }))
        support.run(client, "no_op", nil, { queue = failing })
        project:await_notes("starts", 1)

        local end_fault = begin_fault(node)
        local held_up = assert(client:submit("mark", nil, { queue = failing }))
        for number = 1, 20 do
          assert.equal(number, support.run(client, "echo", number, { queue = healthy }).result)
        end
        assert.equal("running", client:job(gated.id).state)
        project:command("enqueue echo --wait --queue " .. healthy)
        project:write("open")
        assert.same({ "done", 1 }, { outcome(gated).state, #project:notes("starts") })

        end_fault()
        assert.equal("done", outcome(held_up).state)
        assert.same({ 1, 2 }, { #project:notes("marks"), #client:jobs({ queue = failing }) })
      end)
    end
  end

  it("is silent makes a task's children in another queue once, however many they are", function()
    local body = [[
      function tasks.parent(ctx, count)
        local list = {}
        for index = 1, count do list[index] = { task = "no_op", queue = "pager", payload = index } end
        note("attempts", ctx.attempt)
        while not exists("open") do ctx:sleep("2ms") end
        assert(ctx:enqueue_many(list))
        if ctx.attempt == 1 then return nil, "once" end
      end]]
    local node, project = cluster:locate("pager"), new_project(nil, body, cluster)
    local runtime = project:open({ queues = QUEUES, workers = 3, store = { timeout = "none" } })
    local options = { retry = { count = 1, delay = "1ms" } }
    local futures = { runtime:submit("parent", 3, options), runtime:submit("parent", 6000, options) }
    project:await_notes("attempts", 2)
    node.child:signal("SIGSTOP")
    project:write("open")
    assert.equal("there", support.run(runtime, "echo", "there").result)
    node.child:signal("SIGCONT")
    assert.same({ 2, 2 }, { outcome(futures[1]).attempts, outcome(futures[2]).attempts })
    assert.equal(6003, #runtime:jobs({ queue = "pager" }))
  end)

  it("is silent gives its callers an answer in time, and acknowledges each job once when it is back", function()
    local node, project = cluster:locate("pager"), new_project("queues: {pager: {}}", nil, cluster)
    local runtime = project:open({ queues = QUEUES, workers = 2, store = { timeout = "1s" } })
    local gated = assert(runtime:submit("gated", nil, { queue = "pager" }))
    support.await_progress(project:open({ queues = QUEUES }), gated.id)
    node.child:signal("SIGSTOP")
    project:write("open")
    assert.equal("there", support.run(runtime, "echo", "there").result)
    assert_refused("unavailable", node.address, runtime:stats())
    assert_refused("unavailable", node.address, runtime:enqueue("echo", nil, { queue = "pager" }))
    node.child:signal("SIGCONT")
    assert.same({ "done", 1 }, { outcome(gated).state, #project:notes("starts") })
  end)
end)
