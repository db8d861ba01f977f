-- What a pause or a cancel promises when the replies of Redis come late.
local new_project = require("spec.support.project")
local redis = require("spec.support.redis")
local support = require("spec.support")

local YAML = "store: {url: '%s', timeout: 10m}\nlimits: {lease: 10m}\nqueues: {other: {}, limited: {rate: 100/s}}"
local QUEUES = { other = {}, limited = {} }

local TASKS = [[
  function tasks.brief(ctx) note("starts", ctx.id) end
  function tasks.attempt(ctx) return ctx.attempt end]]

local function entries(count, entry)
  local list = {}
  for index = 1, count do
    list[index] = entry
  end
  return list
end

describe("a worker whose replies from Redis come late #full", function()
  local relay, project, client

  before_each(function()
    local server = redis.start()
    relay = redis.start_relay(server)
    project = new_project(YAML:format(relay.url), TASKS, server)
    client = project:open({ queues = QUEUES })
  end)
  after_each(support.clean_up)

  local COMMANDS = {
    pause = function()
      return client:pause("default")
    end,
    cancel = function()
      return client:cancel({ tag = "unwanted" })
    end,
  }

  for name, run_command in pairs(COMMANDS) do
    it(("starts none of their jobs once a %s has returned"):format(name), function()
      project:start_worker("--workers 4")
      -- Short jobs make it prefetch.
      assert(client:enqueue_many(entries(200, { task = "no_op" })))
      assert(client:drain(support.timeout))
      -- Only a reply that carries jobs has this.
      relay:command("hold has_started")
      assert(client:enqueue_many(entries(200, { task = "brief", tag = "unwanted" })))
      relay:await_done()
      assert(run_command())
      local started = #project:notes("starts")
      relay:command("release")
      assert.equal(1, support.run(client, "attempt", nil, { queue = "other" }).result)
      support.await(function()
        return project.server:call("EXISTS", "moonq:{all}:1:reserved", "moonq:{all}:1:running") == 0
      end)
      assert.equal(started, #project:notes("starts"))
    end)
  end

  it("still runs a job whose reply always takes longer than the silence that makes it reconnect", function()
    -- That silence is a quarter of the lease.
    local worker = project:open({ store = { url = relay.url }, limits = { lease = "1s" }, workers = 1 })
    relay:command("slow has_started")
    relay:await_done()
    assert.equal("done", support.run(client, "no_op").state)
    assert(worker:close())
  end)

  it("still runs jobs, at their first attempt, if all replies do", function()
    project:start_worker("--workers 4")
    relay:command("lag")
    relay:await_done()
    local futures = {}
    for index = 1, 8 do
      futures[index] = assert(client:submit("attempt", nil, { queue = index % 2 == 0 and "limited" or "default" }))
    end
    for _, future in ipairs(futures) do
      assert.equal(1, support.outcome(future).result)
    end
  end)
end)
