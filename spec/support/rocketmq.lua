-- Real RocketMQ brokers, and Apache's own client. Both run only under spec/rocketmq/isolated.
-- ROCKETMQ_LOG_LEVEL=INFO makes a broker's log say more.
local json = require("dkjson")
local process = require("spec.support.process")
local remoting = require("spec.support.remoting")
local sockets = require("spec.support.sockets")
local support = require("spec.support")
local unistd = require("posix.unistd")
local web = require("spec.support.web")

local PROGRAMS = process.build .. "/rocketmq"
local BROKER_NAME = "broker"
local READ_AND_WRITE = 6

local NAME_SERVER_SETTINGS = [[
bindAddress=127.0.0.1
listenPort=%d
scanAvailableNameSrv=false
]]

-- The default sizes of the files add up to gigabytes.
local BROKER_SETTINGS = [[
bindAddress=127.0.0.1
brokerIP1=127.0.0.1
brokerIP2=127.0.0.1
brokerName=%s
listenPort=%d
mappedFileSizeCommitLog=33554432
mappedFileSizeConsumeQueue=200000
mappedFileSizeTimerLog=4194304
maxHashSlotNum=10000
maxIndexNum=40000
diskMaxUsedSpaceRatio=95
]]

local QUICK_BROKER_SETTINGS = [[
timerPrecisionMs=100
reviveQueueNum=1
reviveInterval=100
flushConsumerOffsetInterval=200
]]

local QUICK_PROXY_SETTINGS = {
  minInvisibleTimeMillsForRecv = 100,
  grpcClientConsumerMinLongPollingTimeoutMillis = 200,
  -- Otherwise the proxy would go on saying that a topic is missing after it has been created.
  topicRouteServiceCacheExpiredSeconds = 0,
}

-- The broker keeps the users but only the proxy checks them, so fixtures need no credentials.
local USER_BROKER_SETTINGS = [[
authenticationMetadataProvider=org.apache.rocketmq.auth.authentication.provider.LocalAuthenticationMetadataProvider
]]

local USER_PROXY_SETTINGS = {
  authenticationEnabled = true,
  authenticationMetadataProvider = "org.apache.rocketmq.proxy.auth.ProxyAuthenticationMetadataProvider",
}

local QUICK_START_FLAGS = { "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC" }

-- Each listener with TLS spends a second or so on making itself a certificate.
local NO_TLS = "-Dtls.server.mode=disabled"

local BROKER_FLAGS = {
  "-Xms256m",
  "-Xmx1g",
  "--add-opens=java.base/java.nio=ALL-UNNAMED",
  "--add-opens=java.base/sun.nio.ch=ALL-UNNAMED",
  "--add-exports=java.base/jdk.internal.ref=ALL-UNNAMED",
}

local rocketmq = {}

local function concatenate(...)
  local all = {}
  for _, list in ipairs({ ... }) do
    table.move(list, 1, #list, #all + 1, all)
  end
  return all
end

local function merge(...)
  local all = {}
  for _, settings in ipairs({ ... }) do
    for key, value in pairs(settings) do
      all[key] = value
    end
  end
  return all
end

local function assert_isolated()
  for interface in process.read("/proc/self/net/dev"):gmatch("\n%s*([^%s:]+):") do
    assert(interface == "lo", "RocketMQ must not see " .. interface .. "; run this under spec/rocketmq/isolated")
  end
end

-- The start of a command line that writes nothing outside the folder.
local function java(folder, class_path)
  assert_isolated()
  return { "java", "-XX:-UsePerfData", "-Duser.home=" .. folder, "-Djava.io.tmpdir=" .. folder, "-cp", class_path }
end

local Broker = {}
Broker.__index = Broker

function Broker:java()
  return concatenate(java(self.folder, PROGRAMS .. "/broker/*"), {
    "-Drocketmq.home.dir=" .. self.folder,
    "-Drmq.logback.configurationFile=" .. process.root .. "/spec/rocketmq/logback.xml",
    -- Whatever lacks the name server's address would ask a public host for it.
    "-Drocketmq.namesrv.domain=" .. self.name_server_address,
  })
end

-- The output goes to a file. Descriptor 3 keeps a pipe open, whose end tells that the server has died.
function Broker:launch(log, flags, words)
  local command = concatenate({ "sh", "-c", 'exec "$@" 3>&1 >>"$0" 2>&1', log }, self:java(), flags, words)
  return process.start(command, { folder = self.folder })
end

function Broker:read_log(name)
  local succeeded, text = pcall(process.read, self.folder .. "/" .. name)
  return succeeded and text or ""
end

function Broker:log()
  return self:read_log("name-server.log") .. self:read_log("broker.log") .. self:read_log("proxy.log")
end

function Broker:await(condition)
  support.await(function()
    for _, child in ipairs({ self.name_server, self.child, self.proxy }) do
      child:read(5)
      if not next(child.streams) then
        error("the server has ended: " .. self:log())
      end
    end
    return condition()
  end)
end

-- Gives nothing unless the name server knows that this broker has the topic.
function Broker:queue_count(topic)
  local route = remoting.try(self.name_server_port, "get_route", { topic = topic })
  return route and tonumber(route.body:match('"brokerName":"' .. self.name .. '"[^{}]-"readQueueNums":(%d+)'))
end

-- A broker's first try to register usually comes before it has found the name server, and its next one ten seconds
-- later. Setting its permission, even to what it is, makes it try at once.
function Broker:register()
  remoting.call(self.broker_port, "configure", {}, "brokerPermission=" .. READ_AND_WRITE)
  -- Every broker has a topic of its own name.
  return self:queue_count(self.name) ~= nil
end

-- Also after `kill`, with the same ports and files.
function Broker:start()
  local earlier_size = #self:read_log("broker.log")
  self.child = self:launch("broker.log", self.flags, {
    "org.apache.rocketmq.proxy.ProxyStartup", "-pc", "proxy.json", "-bc", "broker.conf",
  })
  self:await(function()
    return self:read_log("broker.log"):find("startup successfully", earlier_size, true)
  end)
  self:await(function()
    return self:register()
  end)
  return self
end

-- Kills the broker and its proxy. The name server stays.
function Broker:kill()
  self.child:signal("SIGKILL")
  self.child:finish()
end

-- Options: type ("DELAY") and queues (4).
function Broker:create_topic(name, options)
  options = merge({ type = "DELAY", queues = 4 }, options)
  remoting.call(self.broker_port, "create_topic", {
    topic = name,
    defaultTopic = "TBW102",
    readQueueNums = options.queues,
    writeQueueNums = options.queues,
    perm = READ_AND_WRITE,
    topicFilterType = "SINGLE_TAG",
    order = false,
    attributes = "+message.type=" .. options.type,
  })
  self:await(function()
    return self:queue_count(name) == options.queues
  end)
end

-- Options: retries (16).
function Broker:create_group(name, options)
  options = merge({ retries = 16 }, options)
  local group = json.encode({ groupName = name, retryMaxTimes = options.retries })
  remoting.call(self.broker_port, "create_group", {}, group)
end

function Broker:last_queue(topic)
  return assert(self:queue_count(topic), "no topic is named " .. topic) - 1
end

-- The broker first saves offsets ten seconds after its start, so an earlier `kill` loses them.
function Broker:set_offsets(group, topic, offset)
  for queue = 0, self:last_queue(topic) do
    local fields = { consumerGroup = group, topic = topic, queueId = queue, commitOffset = offset }
    remoting.call(self.broker_port, "set_offset", fields)
  end
end

-- Whether the topic's own group has a place in its last queue, which a poll gives it.
function Broker:has_offsets(name)
  local fields = { consumerGroup = name, topic = name, queueId = self:last_queue(name), setZeroIfNotFound = false }
  return remoting.try(self.broker_port, "get_offset", fields) ~= nil
end

-- The messages ever stored. One counts a moment after its send is confirmed, or if it is delayed, after it falls due.
function Broker:count(topic)
  local count = 0
  for queue = 0, self:last_queue(topic) do
    count = count + remoting.call(self.broker_port, "get_max_offset", { topic = topic, queueId = queue }).fields.offset
  end
  return count
end

-- Creates the topics and groups that moonq uses for these queues, and leaves the offsets unset.
function Broker:provision(prefix, queues)
  local names = { prefix .. "-dead" }
  for _, queue in ipairs(queues) do
    names[#names + 1] = prefix .. "_" .. queue
  end
  for _, name in ipairs(names) do
    self:create_topic(name)
    self:create_group(name)
  end
end

-- The command line of mqadmin with these words, for this broker.
function Broker:admin_command(words)
  local class = "org.apache.rocketmq.tools.command.MQAdminStartup"
  return concatenate(self:java(), QUICK_START_FLAGS, { class }, words, { "-n", self.name_server_address })
end

-- A broker takes a block of ten ports. They lie below those of outgoing connections, which could otherwise take one
-- while the broker is down.
local function first_free_port()
  for port = 20000, 30000, 10 do
    local name_server = sockets.connect(port)
    if not name_server then
      return port
    end
    unistd.close(name_server)
  end
end

local function broker_flags(options)
  return concatenate(BROKER_FLAGS, options.tuned and {} or QUICK_START_FLAGS, options.certificate and {} or { NO_TLS })
end

local function broker_settings(broker, options)
  return BROKER_SETTINGS:format(broker.name, broker.broker_port)
    .. (options.default_limits and "" or QUICK_BROKER_SETTINGS)
    .. (options.users and USER_BROKER_SETTINGS or "")
    .. (options.broker or "")
end

local function proxy_settings(broker, options)
  local certificate, key = options.certificate, options.key
  if not certificate then
    -- The proxy wants one even without TLS, and is slow to make its own.
    certificate, key = web.certificate("IP:127.0.0.1")
  end
  local base = {
    proxyMode = "local",
    namesrvAddr = broker.name_server_address,
    grpcServerPort = broker.port,
    remotingListenPort = broker.port + 1,
    localServeAddr = "127.0.0.1",
    remotingAccessAddr = "127.0.0.1",
    enablePrintJstack = false,
    tlsTestModeEnable = false,
    tlsCertPath = certificate,
    tlsKeyPath = key,
  }
  local limits = options.default_limits and {} or QUICK_PROXY_SETTINGS
  return json.encode(merge(base, limits, options.users and USER_PROXY_SETTINGS or {}, options.proxy))
end

local function new_broker(options)
  local first = first_free_port()
  -- The broker also listens two below its port, and one above.
  local broker = { name = BROKER_NAME, name_server_port = first, port = first + 1, broker_port = first + 5 }
  broker.name_server_address, broker.address = "127.0.0.1:" .. first, "127.0.0.1:" .. broker.port
  broker.url = "rocketmq://" .. broker.address
  broker.flags = broker_flags(options)
  broker.folder = process.folder({
    ["name-server.conf"] = NAME_SERVER_SETTINGS:format(first),
    ["broker.conf"] = broker_settings(broker, options),
    ["proxy.json"] = proxy_settings(broker, options),
  })
  return setmetatable(broker, Broker)
end

function Broker:start_name_server()
  self.name_server = self:launch("name-server.log", concatenate({ "-Xmx128m", NO_TLS }, QUICK_START_FLAGS), {
    "org.apache.rocketmq.namesrv.NamesrvStartup", "-c", "name-server.conf",
  })
end

-- Starts a name server, and a broker with a proxy in local mode. Options:
--   default_limits    true keeps the time limits that RocketMQ comes with
--   tuned             true keeps the whole JIT compiler, for a slower start and a faster broker
--   broker            lines for broker.conf, which override the usual ones
--   proxy             a table of the same for proxy.json
--   users             secrets by name; gRPC clients must then sign their calls
--   certificate, key  paths of what the proxy serves TLS with; it then takes both TLS and plaintext
function rocketmq.start(options)
  assert_isolated()
  options = options or {}
  local broker = new_broker(options)
  broker:start_name_server()
  broker:start()
  for name, secret in pairs(options.users or {}) do
    remoting.call(broker.broker_port, "create_user", { username = name }, json.encode({ password = secret }))
  end
  return broker
end

-- Another broker for the same name server. It has no proxy of its own.
local function new_second_broker(first, options)
  local broker = setmetatable(merge(first, { name = "second", broker_port = first.broker_port + 4 }), Broker)
  broker.folder = process.folder({ ["broker.conf"] = broker_settings(broker, options) })
  return broker
end

-- Starts a name server, two brokers and a proxy in cluster mode. It takes the options `broker` and `proxy`, and gives
-- the first broker, whose `url` is the proxy's, and the second.
function rocketmq.start_cluster(options)
  local first = new_broker(merge(options, { proxy = merge({ proxyMode = "cluster" }, options.proxy) }))
  first:start_name_server()
  local brokers = { first, new_second_broker(first, options) }
  for _, broker in ipairs(brokers) do
    broker.child = broker:launch("broker.log", broker.flags, {
      "org.apache.rocketmq.broker.BrokerStartup", "-c", "broker.conf", "-n", first.name_server_address,
    })
  end
  for _, broker in ipairs(brokers) do
    broker:await(function()
      return broker:read_log("broker.log"):find("boot success", 1, true) and broker:register()
    end)
  end
  -- The proxy would make this itself, and exit unless the name server knew of it at once.
  first:create_topic("DefaultHeartBeatSyncerTopic", { type = "NORMAL", queues = 1 })
  first.proxy = first:launch("proxy.log", first.flags, {
    "org.apache.rocketmq.proxy.ProxyStartup", "-pc", "proxy.json",
  })
  first:await(function()
    return first:read_log("proxy.log"):find("startup successfully", 1, true)
  end)
  return first, brokers[2]
end

-- Stores a message in this broker, past any proxy.
function Broker:send(topic, body)
  remoting.call(self.broker_port, "send", {
    producerGroup = "fixtures",
    topic = topic,
    defaultTopic = "TBW102",
    defaultTopicQueueNums = 4,
    queueId = 0,
    sysFlag = 0,
    bornTimestamp = 0,
    flag = 0,
    properties = ("UNIQ_KEY\1%016X\2"):format(math.random(2 ^ 48)),
  }, body)
end

-- The command line of spec/rocketmq/ClassicProducer.java with this list of words, for this broker.
function Broker:classic_producer_command(words)
  local start = java(process.folder(), PROGRAMS .. "/classes:" .. PROGRAMS .. "/broker/*")
  return concatenate(start, QUICK_START_FLAGS, { "ClassicProducer", self.name_server_address }, words)
end

-- The command line of spec/rocketmq/Peer.java with this list of words, which may be numbers.
function rocketmq.peer_command(words)
  local is_measured = words[1] == "flood" or words[1] == "drain"
  local class_path = PROGRAMS .. "/classes:" .. PROGRAMS .. "/peer/*"
  -- Java decodes its arguments by the locale.
  local command = concatenate({ "env", "LC_ALL=C.UTF-8" }, java(process.folder(), class_path))
  command = concatenate(command, is_measured and {} or QUICK_START_FLAGS, { "Peer" })
  for _, word in ipairs(words) do
    command[#command + 1] = tostring(word)
  end
  return command
end

return rocketmq
