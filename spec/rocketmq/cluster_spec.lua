-- moonq against two brokers behind a proxy in cluster mode, one of which freezes.
local new_project = require("spec.support.project")
local redis = require("spec.support.redis")
local rocketmq = require("spec.support.rocketmq")
local support = require("spec.support")

local TASKS = [[
  function tasks.hold(ctx, name)
    note("starts", name)
    while not exists(name) do ctx:sleep("10ms") end
    note("ends", name)
  end
  function tasks.number(ctx, number) note("numbers", number) end]]

describe("RocketMQ in cluster mode", function()
  local healthy, other
  redis.share(lazy_setup, lazy_teardown, function()
    healthy, other = rocketmq.start_cluster({
      broker = "timerMaxDelaySec=3600\nmaxMessageSize=100000",
      proxy = { topicRouteServiceCacheExpiredSeconds = 300 },
    })
  end)
  after_each(function()
    other.child:signal("SIGCONT")
    support.clean_up()
  end)

  local function open(prefix, yaml, timeout)
    healthy:provision(prefix, { "default" })
    other:provision(prefix, { "default" })
    local store = ("store: {url: '%s', prefix: %s, timeout: %s}\n"):format(healthy.url, prefix, timeout or "5s")
    return new_project(store .. (yaml or ""), TASKS, healthy)
  end

  local function job(task, payload)
    return ('{"task": "%s", "payload": "%s"}'):format(task, payload)
  end

  it("runs the jobs of both brokers, and knows their limits", function()
    local project = open("a")
    local client = project:open({ store = { prefix = "a" } })
    project:start_worker()
    for number = 1, 16 do
      assert(client:enqueue("number", number))
    end
    project:await_notes("numbers", 16)
    assert.is_true(healthy:count("a_default") > 0 and other:count("a_default") > 0)
    assert(client:enqueue("number", 0, { delay = "2h" }))
    support.assert_refused("invalid", "make the payload smaller", client:enqueue("echo", ("x"):rep(200000)))
  end)

  it("goes on with one broker's jobs while the other answers no acknowledgement or extension", function()
    local project = open("b", "limits: {lease: 4s}\ndefaults: {timeout: none}")
    local worker = project:start_worker("--workers 4")
    healthy:send("b_default", job("hold", "steady"))
    other:send("b_default", job("hold", "short"))
    other:send("b_default", job("hold", "endless"))
    project:await_notes("starts", 3)
    other.child:signal("SIGSTOP")
    project:write("short")
    project:await_notes("ends", 1)
    local sent = 0
    -- One job after another, until the job that the frozen broker cannot keep has been stopped.
    support.await(function()
      sent = sent + 1
      healthy:send("b_default", job("number", sent))
      project:await_notes("numbers", sent)
      worker:read(50)
      return worker.err:find("lease", 1, true)
    end)
    project:write("steady")
    assert.same({ "short", "steady" }, project:await_notes("ends", 2))
    assert.same({ 3, sent }, { #project:notes("starts"), #project:notes("numbers") })
  end)

  it("stores new jobs on the broker that answers", function()
    local project = open("d")
    local client = project:open({ store = { prefix = "d", timeout = "4s" } })
    assert(client:enqueue("number", 0))
    other.child:signal("SIGSTOP")
    local before = healthy:count("d_default")
    for number = 1, 8 do
      assert.is_true(support.stored(client, assert(client:submit("number", number))))
    end
    support.await(function()
      return healthy:count("d_default") >= before + 8
    end)
  end)

  -- For each topic and group that is new to it, the proxy asks a broker at random, and asks again until one answers.
  it("reports no topic as missing, and loses no job, when the proxy cannot get their settings", function()
    local projects = {}
    for index = 1, 6 do
      -- With these, a call outlasts the proxy's own wait for the broker.
      projects[index] = open("c" .. index, "limits: {lease: 1m}", "20s")
      healthy:send(("c%d_default"):format(index), job("number", index))
    end
    other.child:signal("SIGSTOP")
    local workers = {}
    for index, project in ipairs(projects) do
      workers[index] = project:start("run --workers 1")
    end
    for index, project in ipairs(projects) do
      support.await(function()
        workers[index]:read(5)
        assert.is_nil(workers[index].err:find("another message type"))
        return project:notes("numbers")[1]
      end)
    end
  end)
end)
