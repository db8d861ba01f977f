-- What differs between the stores. `start` gets the soak's folder, and returns the URL and a function that adds the
-- store's size to a sample.
local process = require("spec.support.process")

local stores = {
  -- Its size is the host's heap, and the count of kept jobs.
  memory = { has_results = true },
  sqlite = { has_results = true, is_durable = true },
  redis = { has_results = true, is_durable = true },
  rocketmq = { is_durable = true, launcher = "spec/rocketmq/isolated" },
}

function stores.memory.start()
  return "memory", function() end
end

local function query(path, statement)
  local result = process.run({ "sqlite3", "-readonly", "-cmd", ".timeout 60000", path, statement })
  assert(result.status == 0, result.err)
  return (result.out:gsub("\n$", ""))
end

function stores.sqlite.start(folder)
  local path, count_rows = folder .. "/jobs.db", nil
  local stat = require("posix.sys.stat").stat
  return "sqlite:" .. path, function(sample)
    local counts = "SELECT group_concat('(SELECT count(*) FROM ' || name || ')', ' + ') FROM sqlite_schema"
    count_rows = count_rows or "SELECT " .. query(path, counts .. " WHERE type = 'table'")
    sample.store_entries = tonumber(query(path, count_rows))
    sample.store_KiB = stat(path).st_size / 1024
    sample.store_wal_KiB = stat(path .. "-wal").st_size / 1024
  end
end

function stores.sqlite.check(folder)
  local result = query(folder .. "/jobs.db", "PRAGMA integrity_check")
  return result ~= "ok" and result or nil
end

-- What a killed process leaves in the keys that are passed over stays for a day, in case it was only cut off.
local MEASURE_KEYS = [[
  local LENGTH = { hash = "HLEN", list = "LLEN", set = "SCARD", zset = "ZCARD", string = "EXISTS" }
  local LINGERS = { processes = true, contacts = true, workers = true, doubted = true, mail = true }
  local entries, bytes = 0, 0
  for _, key in ipairs(redis.call("KEYS", "*")) do
    if not LINGERS[key:match("}:%d+:(%a+)") or ""] then
      entries = entries + redis.call(LENGTH[redis.call("TYPE", key).ok], key)
      bytes = bytes + redis.call("MEMORY", "USAGE", key, "SAMPLES", 0)
    end
  end
  return { entries, bytes }]]

function stores.redis.start()
  local server = require("spec.support.redis").start()
  return server.url, function(sample)
    local size = server:call("EVAL", MEASURE_KEYS, 0)
    sample.store_entries, sample.store_KiB = size[1], size[2] / 1024
  end
end

local function count_undelivered(broker, topic)
  local count = broker:count(topic)
  for queue = 0, broker:last_queue(topic) do
    local fields = { consumerGroup = topic, topic = topic, queueId = queue }
    local reply = require("spec.support.remoting").try(broker.broker_port, "get_offset", fields)
    count = count - (reply and reply.fields.offset or 0)
  end
  return count
end

-- A broker keeps every message for days, whatever moonq does. So its size is what it has yet to deliver.
function stores.rocketmq.start()
  local broker = require("spec.support.rocketmq").start()
  broker:provision("moonq", { "default", "isolated" })
  return broker.url, function(sample)
    sample.undelivered_jobs = count_undelivered(broker, "moonq_default") + count_undelivered(broker, "moonq_isolated")
  end
end

return stores
