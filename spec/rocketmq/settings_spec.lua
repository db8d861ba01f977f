-- moonq against a RocketMQ with its default time limits, and against others with unusual settings.
local conformance = require("spec.support.conformance")
local new_project = require("spec.support.project")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local rocketmq = require("spec.support.rocketmq")
local support = require("spec.support")
local web = require("spec.support.web")

local assert_refused = support.assert_refused

local STRICT = [[
initPopOffsetByCheckMsgInMem=false
autoCreateSubscriptionGroup=false
timerMaxDelaySec=2
maxMessageSize=100000
]]

local TASKS = [[
  function tasks.twice(ctx, name) note(name, os.time()) assert(ctx.attempt > 1, "not yet") end]]

describe("RocketMQ", function()
  after_each(support.clean_up)

  -- The cases spend their time waiting, so they run side by side.
  it("passes the conformance suite on its default limits", function()
    local broker, cases = rocketmq.start({ default_limits = true }), {}
    for index in ipairs(conformance.DELIVERY) do
      broker:provision("p" .. index, { "default", "other" })
    end
    for index, name in ipairs(conformance.DELIVERY) do
      local env = { ONLY_STORE = "rocketmq", ROCKETMQ_URL = broker.url, ROCKETMQ_PREFIX = "p" .. index }
      cases[name] = process.start({ conformance.PROGRAM, name }, { env = env })
    end
    for name, case in pairs(cases) do
      assert.equal(0, case:finish().status, name .. ": " .. case.err)
    end
  end)

  describe("with a strict broker, which makes no groups and starts a new one at the end,", function()
    local broker
    redis.share(lazy_setup, lazy_teardown, function()
      broker = rocketmq.start({ broker = STRICT })
    end)

    local function open(prefix, queues)
      local yaml = "store: {url: '%s', prefix: %s}\nqueues: {%s}"
      return new_project(yaml:format(broker.url, prefix, queues or ""), TASKS, broker)
    end

    it("still gives every dead letter to the first retry", function()
      broker:provision("a", { "default" })
      local project = open("a")
      project:start_worker():close_stream("err")
      for count = 1, 12 do
        project:command("enqueue fail")
        support.await(function()
          return broker:count("a-dead") == count
        end)
      end
      assert.equal("retried 12 jobs", project:command("retry --all"))
    end)

    it("gives a worker that comes late all that moonq has sent before", function()
      broker:provision("c", { "default" })
      local project = open("c")
      project:command("enqueue mark")
      support.await(function()
        return broker:has_offsets("c_default")
      end)
      project:write("lines", ("1\n"):rep(20))
      project:command("enqueue --file lines --task mark")
      project:start_worker()
      assert.equal(21, #project:await_notes("marks", 21))
    end)

    it("holds a retry that is past the broker's timer, and runs other jobs meanwhile", function()
      broker:provision("d", { "default" })
      local project = open("d")
      local client = project:open({ store = { prefix = "d" } })
      project:start_worker("--workers 1")
      assert(client:enqueue("twice", "far", { retry = { count = 1, delay = "2h" } }))
      project:await_notes("far", 1)
      assert(client:enqueue("twice", "near", { retry = { count = 1, delay = "4s" } }))
      local times = project:await_notes("near", 2)
      assert.is_true(times[2] - times[1] >= 4)
      assert.same({ project:command("enqueue mark") }, project:await_notes("marks", 1))
      assert.same({ 1, 0 }, { #project:notes("far"), broker:count("d-dead") })
    end)

    it("refuses a message that only the broker finds too large", function()
      broker:provision("e", { "default" })
      local client = open("e"):open({ store = { prefix = "e" } })
      assert_refused("invalid", "make the payload smaller", client:enqueue("echo", ("x"):rep(200000)))
      assert(client:enqueue("echo"))
    end)

    it("reports a missing group once, and blocks no other queue", function()
      broker:provision("b", { "other" })
      broker:create_topic("b_default")
      local project = open("b", "other: {}")
      local worker = project:start_worker()
      worker:await("err", "has no consumer group b_default; create it with")
      assert.same({ project:command("enqueue mark --queue other") }, project:await_notes("marks", 1))
      broker:create_group("b_default")
      worker:await("err", "the store is back")
      assert.equal(1, select(2, worker.err:gsub("has no consumer group", "")))
    end)
  end)

  it("takes access keys over TLS", function()
    local certificate, key = web.certificate("IP:127.0.0.1")
    local broker = rocketmq.start({ users = { worker = "s3cret" }, certificate = certificate, key = key })
    broker:provision("moonq", { "default" })
    local function try(store)
      store.url = broker.url
      local runtime, message, code = support.try_open("", { store = store })
      assert.is_nil(tostring(message):find("s3cret"))
      return runtime, message, code
    end
    local tls = { ca_file = certificate }
    assert_refused("invalid", "its certificate is not trusted", try({ tls = true }))
    assert_refused("invalid", "wants an access key", try({ tls = tls }))
    local mistaken = { tls = tls, user = "worker", password = "s3cret!" }
    assert_refused("invalid", "check store.user, store.password", try(mistaken))
    assert_refused("invalid", "needs both", try({ tls = tls, user = "worker" }))
    local yaml = "store: {url: 'rocketmq://worker:s3cret@%s', tls: {ca_file: %s}}"
    local project = new_project(yaml:format(broker.address, certificate))
    project:start_worker()
    assert.same({ project:command("enqueue mark") }, project:await_notes("marks", 1))
  end)
end)
