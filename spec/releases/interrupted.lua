-- Long operations on Redis, each with a point at which its process is killed. write_interrupted.lua keeps a dump of
-- each, and releases_spec.lua checks that this version finishes what the release has left half done.
local COUNT = 300

local interrupted = { COUNT = COUNT }

-- COUNT jobs, and one more that depends on them all and returns their results.
local function enqueue_fan_in(client)
  local list, names = {}, {}
  for index = 1, COUNT do
    names[index] = "part " .. index
    list[index] = { name = names[index], task = "echo", payload = index, key = "k" .. index % 7, tag = "part" }
  end
  list[COUNT + 1] = { task = "inputs", after = names, tag = "whole" }
  assert(client:enqueue_many(list))
end

-- One job, and COUNT that depend on it.
local function enqueue_fan_out(client)
  local list = { { name = "head", task = "echo", tag = "head" } }
  for index = 1, COUNT do
    list[index + 1] = { task = "echo", after = { "head" }, tag = "dependant" }
  end
  assert(client:enqueue_many(list))
end

local function command_on_head(action)
  return function(client)
    assert(client[action](client, client:jobs({ tag = "head" })[1].id))
  end
end

-- The process that runs `operate` is killed once the first stored work item is of `kind`, and the number of stored jobs
-- is from `least` through `most`.
interrupted.ENQUEUES = {
  ["checking-a-batch"] = { operate = enqueue_fan_in, kind = "batches.vet", least = 0, most = 0 },
  ["writing-a-batch"] = { operate = enqueue_fan_in, kind = "batches.write", least = COUNT / 3, most = COUNT },
  ["linking-dependencies"] = { operate = enqueue_fan_in, kind = "batches.write", least = COUNT + 1 },
  ["checking-dependencies"] = { operate = enqueue_fan_in, kind = "ties.take_stock", least = COUNT + 1 },
}
interrupted.COMMANDS = {
  cancelling = { prepare = enqueue_fan_out, operate = command_on_head("cancel"), kind = "ties.tell_dependant" },
  purging = { prepare = enqueue_fan_out, operate = command_on_head("purge"), kind = "ties.tell_dependant" },
}
interrupted.CASES = require("pl.tablex").union(interrupted.ENQUEUES, interrupted.COMMANDS)

-- Whether the server has stored work that is at the case's point.
function interrupted.is_at_point(server, case)
  local count = server:call("HLEN", "moonq:{all}:1:jobs")
  for _, key in ipairs(server:keys("*:agenda*")) do
    local item = server:try("LINDEX", key, 0)
    if type(item) == "string" and item:find(case.kind, 1, true) then
      return count >= (case.least or 0) and count <= (case.most or count)
    end
  end
  return false
end

return interrupted
