-- Writes a Redis dump for each case of interrupted.lua into the folder of this version. `make release-stores` runs it.
-- Given a case's name and a URL, it is the process that gets killed.
local interrupted = require("spec.releases.interrupted")
local process = require("spec.support.process")
local redis = require("spec.support.redis")
local support = require("spec.support")

local function open(url)
  return assert(require("moonq").open({ store = { url = url, timeout = "none" }, workers = 0 }))
end

if arg[1] then
  interrupted.CASES[arg[1]].operate(open(arg[2]))
  error("the operation has finished before it was interrupted")
end

local function dump(name, case)
  local server = redis.start("appendonly no")
  if case.prepare then
    local client = open(server.url)
    case.prepare(client)
    assert(client:close())
  end
  -- The lag leaves time to kill the process between two of its calls.
  local relay = redis.start_relay(server)
  relay:command("lag")
  relay:await_done()
  local child = process.start({ process.interpreter, arg[0], name, relay.url })
  support.await(function()
    return interrupted.is_at_point(server, case)
  end)
  child:signal("SIGKILL")
  child:finish()
  relay.child:signal("SIGKILL")
  relay.child:finish()
  assert(interrupted.is_at_point(server, case), name .. " has gone too far")
  server:call("SAVE")
  return process.read(server.folder .. "/dump.rdb")
end

local function write_all()
  local version = process.run({ process.moonq, "--version" }).out:match("%d+%.%d+%.%d+")
  for name, case in pairs(interrupted.CASES) do
    local path = ("spec/releases/%s/redis-%s.rdb"):format(version, name)
    assert(not require("pl.path").exists(path), path .. " exists, and a release's stores never change")
    process.write(path, dump(name, case))
  end
end

support.timeout = 60
local succeeded, problem = xpcall(write_all, debug.traceback)
support.clean_up()
assert(succeeded, problem)
