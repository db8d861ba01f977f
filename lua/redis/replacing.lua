-- What `replace` does to the job that holds the unique key. One that waits gets the new payload. One that a process
-- holds gets a successor, which takes the key and is blocked until that has ended. The hash `successors` has the
-- successor's place under the old job's.
local books = require("redis.counters")
local holders = require("redis.unique")
local holdings = require("redis.leases")
local jobs = require("redis.jobs")
local processes = require("redis.processes")
local ready = require("redis.ready")
local server = require("redis.shard")
local times = require("redis.times")

local replacing = {}

---All that came of the old payload goes, and the due time stays.
---@param holder redis.Job
---@param put redis.Put
function replacing.give_payload(holder, put)
  local options = (server.call("HGET", "bulk", holder.place) or ""):sub(1, holder.options_size)
  local payload = put.bulk:sub(assert(jobs.parse("", put.body)).options_size + 1)
  server.write("HSET", "bulk", holder.place, options .. payload)
  server.call("UNLINK", "steps:" .. holder.place)
  require("redis.children").forget(holder.place)
  server.call("HDEL", "reports", holder.place)
  server.call("HDEL", "progress", holder.place)
  if holder.state == "ready" and ready.leave_suspects(holder) then
    ready.enter("RPUSH", holder.queue, holder.priority, { holder.place })
    books.stir(holder.queue, 1)
  end
  holder.attempts, holder.deaths, holder.started = 0, 0, times.ZERO
  jobs.save(holder)
end

---For a new job that is about to take the key. The old one's process must learn of that before it settles.
---@param job redis.Job
---@param bond redis.Bond
function replacing.follow_holder(job, bond)
  local holder = holders.find(server.scope(job.queue, bond.unique))
  local process = holder and not holder.held_until and holdings.holder_of(holder.place)
  if holder and process then
    bond.predecessor = holder
    server.call("HSET", "successors", holder.place, job.place)
    processes.doubt(process)
  end
end

---@param job redis.Job
---@param bond redis.Bond
---@return boolean
function replacing.is_waiting(job, bond)
  return bond.predecessor ~= nil and server.call("HGET", "successors", bond.predecessor.place) == job.place
end

---A successor that ends first gives the key back.
---@param job redis.Job
---@param bond redis.Bond
---@return string|false successor The place of the job that has waited for this one.
function replacing.note_end(job, bond)
  if replacing.is_waiting(job, bond) then
    server.call("HDEL", "successors", bond.predecessor.place)
    server.save("holders", server.scope(job.queue, bond.unique), bond.predecessor)
    local process = holdings.holder_of(bond.predecessor.place)
    if process then
      processes.doubt(process)
    end
  end
  local successor = server.call("HGET", "successors", job.place)
  if successor then
    server.call("HDEL", "successors", job.place)
  end
  return successor
end

return replacing
