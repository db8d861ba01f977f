-- Deciding, before any put of a batch is stored, which of them make a job. The rules are those of store/vetting.c.
--
-- What it finds goes into notes:
--   "id ID"          the id that the first put with this one ends up with
--   "new ID"         such a job will be made
--   "digest ID"      the digest of the first put with this id
--   "key SCOPE"      the put that will hold this unique key
--   "room QUEUE"     how many jobs will be added
--   "existed INDEX"  the id of the job that is there in this put's place, and then "r" if it gets this payload
--   "needed ID"      a put of a staged batch follows this job; staging.lua then keeps its result as "result ID"
local agenda = require("redis.continuations")
local books = require("redis.counters")
local jobs = require("redis.jobs")
local server = require("redis.shard")

local vetting = {}

---@param id string
---@return boolean
local function is_stored(id)
  return server.call("HEXISTS", "ids", id) == 1 or require("redis.unique").recall(id) ~= nil
end

---@param put redis.Put
---@param notes table<string, string>
---@return string? stand_in
local function find_holder(put, notes)
  local scope = server.scope(put.queue, put.bond.unique)
  -- An earlier job of the batch that has been written may have started, and then keeps its payload.
  local earlier = not (put.bond.replaces and agenda.context.is_writing) and notes["key " .. scope]
  local holder = earlier and { id = earlier } or require("redis.unique").find(scope)
  if not holder or not put.bond.replaces or holder.held_until then
    return holder and holder.id
  end
  local is_running = holder.place and require("redis.leases").holder_of(holder.place)
  return not is_running and holder.id .. "r" or nil
end

---@param put redis.Put
---@param id string
---@param notes table<string, string>
---@return string? stand_in
local function find_stand_in(put, id, notes)
  if put.may_exist and notes["id " .. id] then
    return notes["id " .. id]
  end
  local record = put.digest and require("redis.idempotency").find(id)
  if record then
    return record.job
  elseif put.may_exist and is_stored(id) or put.tick and not require("redis.schedules").is_due(put.tick) then
    return id
  end
  return put.bond and put.bond.unique and find_holder(put, notes) or nil
end

---@param put redis.Put
---@param notes table<string, string>
---@return string? stand_in Nothing if it makes a job.
function vetting.decide(put, notes)
  local id = put.body:sub(1, jobs.ID_SIZE)
  local stand_in = find_stand_in(put, id, notes)
  notes["id " .. id] = notes["id " .. id] or (stand_in or id):sub(1, jobs.ID_SIZE)
  if not stand_in and put.bond and put.bond.unique then
    local key = "key " .. server.scope(put.queue, put.bond.unique)
    notes[key] = notes[key] or id
  end
  return stand_in
end

---Only jobs that both came with an idempotency key are compared.
---@param put redis.Put
---@param notes table<string, string>
---@return boolean
function vetting.reuses_key(put, notes)
  if not put.digest then
    return false
  end
  local id = put.body:sub(1, jobs.ID_SIZE)
  local existing = tonumber(notes["digest " .. id]) or (require("redis.idempotency").find(id) or put).digest
  notes["digest " .. id] = ("%.0f"):format(existing)
  return existing ~= put.digest
end

---The jobs that other batches have yet to write take room too.
---@param put redis.Put
---@return number jobs That its queue can still take.
function vetting.room_left(put)
  if not put.room then
    return math.huge
  end
  local room = put.room - books.count_unfinished(books.read(put.queue))
  for _, context in ipairs(agenda.stored) do
    local incoming = context ~= agenda.context and context.incoming and context.incoming[put.queue]
    room = room - (incoming and incoming.ready + incoming.blocked or 0)
  end
  return math.max(room, 0)
end

---For a staged batch.
---@param put redis.Put
---@param change integer
function vetting.count_incoming(put, change)
  local incoming, state = agenda.context.incoming, put.bond and "blocked" or "ready"
  if incoming then
    incoming[put.queue] = incoming[put.queue] or { ready = 0, blocked = 0 }
    incoming[put.queue][state] = incoming[put.queue][state] + change
  end
end

---A full queue is told of only at the end, because a missing dependency says more.
---@param put redis.Put
---@param count integer
---@param step redis.Step
---@param notes table<string, string>
local function take_room(put, count, step, notes)
  if put.room then
    local incoming = tonumber(notes["room " .. put.queue] or 0) + count
    notes["room " .. put.queue] = ("%d"):format(incoming)
    if incoming > vetting.room_left(put) then
      step.full_at = step.full_at or put.index
    end
  end
  if step.full_at then
    agenda.context.incoming = agenda.context.incoming and {}
  else
    vetting.count_incoming(put, count)
  end
end

---@param put redis.Put
---@param step redis.Step
---@param notes table<string, string>
local function vet_job(put, step, notes)
  local id, stand_in = put.body:sub(1, jobs.ID_SIZE), vetting.decide(put, notes)
  step.is_dropped = stand_in ~= nil
  if stand_in then
    notes["existed " .. put.index] = stand_in
    return
  end
  notes["new " .. id] = id
  take_room(put, 1, step, notes)
end

---@param put redis.Put
---@param step redis.Step
---@param notes table<string, string>
---@return string? missing The id of a dependency that is nowhere.
function vetting.vet(put, step, notes)
  if put.after then
    if agenda.context.incoming then
      notes["needed " .. put.after] = ""
    end
    local id = notes["id " .. put.after] or put.after
    return not (step.is_dropped or put.outcome or notes["new " .. id] or is_stored(id)) and id or nil
  elseif put.body then
    vet_job(put, step, notes)
    return nil
  end
  for _, body in ipairs(put.are_named and put.bodies or {}) do
    local id = body:sub(1, jobs.ID_SIZE)
    notes["id " .. id], notes["new " .. id] = id, id
  end
  take_room(put, #put.bodies, step, notes)
end

return vetting
