-- The moonq processes of a soak test. The host runs from start to end. On a durable store so does one `moonq run`, the
-- worker, while another, the victim, is ended and replaced again and again.
local http = require("spec.support.http")
local process = require("spec.support.process")
local signal = require("posix.signal")
local support = require("spec.support")
local system = require("spec.support.system")

local Processes = {}
Processes.__index = Processes

-- The output goes to a file, so that no process waits for its reader.
function Processes:launch(name, command)
  local env = { SOAK_FOLDER = self.folder, SOAK_PROCESS = name, no_proxy = "127.0.0.1" }
  -- What a thread's cache holds counts as allocated, and would blur the gauge of the heap.
  env.GLIBC_TUNABLES = name == "host" and "glibc.malloc.tcache_count=0" or nil
  local shell = { "sh", "-c", 'exec "$@" >>"$0" 2>&1', self.folder .. "/log", unpack(command) }
  local child = process.start(shell, { env = env, input = true })
  child.name = name
  return child
end

function Processes:command(name, ...)
  local command = { process.moonq, ... }
  table.move({ "-c", self.folder .. "/moonq.yaml" }, 1, 2, #command + 1, command)
  return self:launch(name, command)
end

-- A producer that is killed while it waits leaves a future behind in the store.
function Processes:start_victims()
  self.victim = self:command("victim-" .. self.kills + self.shutdowns, "run")
  if self.store.has_results then
    self.watcher = self:command("watcher", "enqueue", "extra", "--delay", "30s", "--wait")
  end
end

local function new(folder, store, url)
  local processes = { folder = folder, store = store, kills = 0, shutdowns = 0 }
  setmetatable(processes, Processes)
  local configuration = require("spec.soak.configuration")(url)
  process.write(folder .. "/moonq.yaml", require("dkjson").encode(configuration))
  process.write(folder .. "/log", "")
  processes.host = processes:launch("host", { process.interpreter, "spec/soak/host.lua", url })
  processes.survivors = { processes.host }
  processes.port = support.await(function()
    processes:check_survivors()
    return tonumber(process.read(folder .. "/log"):match("listening on http://127.0.0.1:(%d+)"))
  end)
  if store.is_durable then
    processes.worker = processes:command("worker", "run", "--workers", "1")
    processes.survivors[2] = processes.worker
    processes:start_victims()
  end
  return processes
end

function Processes:check_survivors()
  for _, child in ipairs(self.survivors) do
    assert(system.is_running(child.id), "the " .. child.name .. " has died")
  end
end

function Processes:scrape()
  local connection = assert(http.connect(self.port))
  assert(connection:request("GET", "/metrics"):reply() == 200, "the host gives no metrics")
  connection:close()
end

local function finish(child, status)
  system.await_end(child.id)
  child:finish()
  assert(child.status == status, ("the %s has ended with %s"):format(child.name, child.status))
end

local function kill(child)
  if child then
    child:signal("SIGKILL")
    child:finish()
  end
end

-- Every fourth time it is a graceful shutdown.
function Processes:replace_victims()
  if (self.kills + self.shutdowns) % 4 == 3 then
    self.shutdowns = self.shutdowns + 1
    self.victim:signal("SIGTERM")
    finish(self.victim, 0)
  else
    self.kills = self.kills + 1
    self.victim:signal("SIGKILL")
    finish(self.victim, "signal 9")
  end
  kill(self.watcher)
  self:start_victims()
end

-- Ends a process while it runs a job, so only if a `nap` job has just begun in the right process. Returns whether it
-- has ended one.
function Processes:interrupt_job(audit)
  if self.victim and audit.naps[self.victim.name] then
    audit.victims[self.victim.name] = true
    self:replace_victims()
    return true
  end
  for _, id in ipairs(not self.victim and audit.naps.host and system.children(self.host.id) or {}) do
    if id == audit.naps.host then
      audit.victims[id], self.kills = true, self.kills + 1
      return signal.kill(id, signal.SIGKILL) == 0
    end
  end
  return false
end

function Processes:stop_workers(audit)
  kill(self.watcher)
  for _, child in ipairs({ self.worker, self.victim }) do
    audit.victims[child.name] = true
    child:signal("SIGTERM")
    finish(child, 0)
  end
  self.survivors = { self.host }
end

function Processes:stop_host()
  self.host:close_input()
  finish(self.host, 0)
end

return new
