-- The configuration of every process of a soak.
return function(url)
  local is_broker = url:find("^rocketmq")
  -- A broker gets a quarter of the lease to answer, after which a job is sent again.
  local lease = is_broker and "20s" or "5s"
  local root = require("posix.unistd").getcwd()
  return {
    -- A process remembers the owners of twice as many unique keys as its send buffer has slots. With the default size,
    -- that cache would go on growing for hours.
    store = { url = url, timeout = "30s", outbox = 250 },
    scripts = { root .. "/spec/soak/tasks.lua" },
    lua = { path = { root } },
    executable = os.getenv("BUILD") .. "/moonq",
    workers = 2,
    -- No job is to fail for the kills, and a broker gives up on one after 16 deliveries.
    limits = { memory = "8MiB", stop_grace = "5ms", shutdown_grace = "1s", lease = lease, crashes = 15 },
    -- So few that they fill up during the warm-up.
    keep = { done = { count = 100 }, failed = { count = 100 } },
    log = { level = "info" },
    defaults = { on_failure = "handler" },
    queues = {
      isolated = { isolation = "process" },
      limited = not is_broker and { concurrency = 1, rate = "50/s" } or nil,
    },
    schedules = not is_broker and { tick = { every = "1s", task = "extra" } } or nil,
  }
end
