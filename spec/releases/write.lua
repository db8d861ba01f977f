-- Writes a SQLite file and a Redis dump with jobs in every state into a folder named after this version, each with what
-- the command prints of it. `make release-stores` runs it, once for a release. It waits for two ticks of a minute.
local new_project = require("spec.releases.project")
local payloads = require("spec.releases.payloads")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local support = require("spec.support")

local version = process.run({ process.moonq, "--version" }).out:match("%d+%.%d+%.%d+")
local destination = "spec/releases/" .. version

local function enqueuer(project)
  return function(tag, task, payload, options)
    options = options or {}
    options.tag = tag
    return (assert(project.client:enqueue(task, payload, options)))
  end
end

local function add_started_jobs(project, enqueue)
  enqueue("done", "echo", payloads.varied, { priority = 3 })
  enqueue("done and unique", "echo", "holder", { unique = "lasting", unique_for = "36500d" })
  enqueue("failed", "raise", { message = "on purpose", code = 7 }, { retry = { count = 1, delay = "1ms" } })
  enqueue("failed after a step", "fail_after_step")
  enqueue("failed by its dependency", "echo", nil, { after = project:job("failed").id })
  enqueue("awaiting a retry", "attempt", nil, { retry = { count = 1, delay = "20s" } })
  assert(project.client:cancel(enqueue("cancelled", "echo", "unwanted", { delay = "1h" })))
  project:await("failed by its dependency", "failed")
  project:await("failed after a step", "failed")
  project:await("done and unique", "done")
  project:await("awaiting a retry", "scheduled")
  support.await_progress(project.client, enqueue("running", "hang_after_step", nil, { key = "line" }))
end

local function add_waiting_jobs(project, enqueue)
  local ready = enqueue("ready", "echo", payloads.varied)
  enqueue("ready and large", "echo", payloads.large)
  enqueue("ready and unique", "echo", "first", { unique = "waiting" })
  enqueue("ready and urgent", "echo", "urgent", { priority = 9 })
  enqueue("ready with a policy", "sleep", nil, {
    timeout = "10ms",
    retry = { count = 2, delay = "1ms" },
    on_failure = "handle",
  })
  enqueue("blocked by its key", "echo", "second in line", { key = "line" })
  enqueue("blocked by others", "inputs", nil, { after = { project:job("done and unique").id, ready } })
  enqueue("scheduled and due", "echo", "due", { delay = "20s" })
  enqueue("scheduled for 2100", "echo", "early", { at = "2100-01-01T00:00:00Z" })
  assert(project.client:pause("paused"))
  enqueue("paused", "echo", "resumed", { queue = "paused" })
end

-- Returns the files that tell what the store holds.
local function fill(url, name)
  local project = new_project(url, true)
  local worker = project:start("run --workers 1")
  support.await(function()
    return project.client:jobs({ task = "tick", state = "done" })[1]
  end)
  add_started_jobs(project, enqueuer(project))
  add_waiting_jobs(project, enqueuer(project))
  assert(project.client:close())
  local files = {
    [name .. "-jobs.jsonl"] = project:command("jobs --json"),
    [name .. "-stats.json"] = project:command("stats --json"),
  }
  -- Last of all, because whatever opens a SQLite file next recovers the job.
  worker:signal("SIGKILL")
  worker:finish()
  return files
end

local function write_sqlite()
  local path = process.folder() .. "/jobs.db"
  local files = fill("sqlite:" .. path, "sqlite")
  assert(process.run({ "sqlite3", path, "PRAGMA wal_checkpoint(TRUNCATE)" }).out:find("^0|"))
  files["sqlite.db"] = process.read(path)
  return files
end

local function write_redis()
  -- Without compression, its text can be searched.
  local server = redis.start("appendonly no\nrdbcompression no")
  local files = fill(server.url, "redis")
  server:call("SAVE")
  files["redis.rdb"] = process.read(server.folder .. "/dump.rdb")
  return files
end

local function write_all()
  assert(not require("pl.path").exists(destination), destination .. " exists, and a release's stores never change")
  local files = require("pl.tablex").union(write_sqlite(), write_redis())
  local host = require("posix.sys.utsname").uname().nodename
  for name, bytes in pairs(files) do
    for _, private in ipairs({ host, process.root, process.build, "moonq-spec-" }) do
      assert(not bytes:find(private, 1, true), name .. " would hold " .. private)
    end
  end
  for name, bytes in pairs(files) do
    process.write(destination .. "/" .. name, bytes)
  end
end

support.timeout = 120
local succeeded, problem = xpcall(write_all, debug.traceback)
support.clean_up()
assert(succeeded, problem)
