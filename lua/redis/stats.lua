-- The operations that only look.
local agenda = require("redis.continuations")
local books = require("redis.counters")
local jobs = require("redis.jobs")
local processes = require("redis.processes")
local search = require("redis.list")
local server = require("redis.shard")

local questions = {}

---A batch counts whole from when its writing begins.
---@return { queue: string, ready: integer, blocked: integer }[]
local function list_unwritten()
  local unwritten = {}
  for _, context in ipairs(agenda.stored) do
    for queue, counts in pairs(context.is_writing and context.incoming or {}) do
      unwritten[#unwritten + 1] = { queue = queue, ready = counts.ready, blocked = counts.blocked }
    end
  end
  return unwritten
end

---@param queue string?
---@return integer
local function count_all_unfinished(queue)
  local count = 0
  for _, lane in ipairs(queue and { books.read(queue) } or books.read_all()) do
    count = count + books.count_unfinished(lane)
  end
  for _, unwritten in ipairs(list_unwritten()) do
    count = count + ((queue or unwritten.queue) == unwritten.queue and unwritten.ready + unwritten.blocked or 0)
  end
  return count
end

---@return redis.Lane[] copies
local function read_lanes()
  local unwritten, lanes, by_name = list_unwritten(), {}, {}
  for _, counts in ipairs(unwritten) do
    books.read(counts.queue)
  end
  for index, lane in ipairs(books.read_all()) do
    lanes[index] = cmsgpack.unpack(cmsgpack.pack(lane))
    by_name[lane.name] = lanes[index]
  end
  for _, counts in ipairs(unwritten) do
    local lane = by_name[counts.queue]
    lane.jobs.ready, lane.jobs.blocked = lane.jobs.ready + counts.ready, lane.jobs.blocked + counts.blocked
    lane.totals.submitted = lane.totals.submitted + counts.ready + counts.blocked
  end
  return lanes
end

---@param request redis.Search|{ limit: integer, recalls: boolean? } A limit of 0 is none.
---@return table
---@return redis.Record[]?
function questions.list(request)
  local key = request.finds_deleted and require("redis.idempotency").find(request.filter.id)
  local digest = key and key.digest or nil
  if search.names_no_job(request) then
    local record = request.finds_deleted and require("redis.unique").recall(request.filter.id) or nil
    return { is_missing = not record, is_over = true, digest = digest }, { record }
  end
  local records, bytes = {}, 0
  local is_over = search.scan(request, search.ANY, function(job)
    records[#records + 1] = jobs.read_record(job.place)
    bytes = bytes + jobs.weigh(records[#records])
    return #records ~= request.limit and bytes < jobs.MOST_BYTES_A_CALL
  end)
  return { cursor = request.cursor, is_over = is_over, digest = digest }, records
end

---@param request redis.Search
---@return table
function questions.count_unfinished(request)
  local filter, count = request.filter, 0
  if not (filter.id or filter.tag or filter.task or filter.state) then
    return { count = count_all_unfinished(filter.queue), is_over = true }
  end
  local is_over = search.scan(request, search.UNFINISHED, function()
    count = count + 1
    return true
  end)
  return { count = count, cursor = request.cursor, is_over = is_over }
end

---@param wants_ages boolean
---@return table
function questions.tally(wants_ages)
  local lanes = read_lanes()
  local oldest = wants_ages and require("redis.ages").find_oldest(lanes) or nil
  return { queues = lanes, oldest = oldest, other_workers = processes.count_other_workers() }
end

---On Cluster, the default queue's shard lists all queues, so that those of other configurations can be found.
---@param queues string[] The caller's.
---@return table
function questions.directory(queues)
  server.call_on_all("SADD", "directory", queues)
  return { queues = server.call("SMEMBERS", "directory") }
end

return questions
