-- How the HTTP server reads requests, and what a connection can cost it.
local api = require("spec.support.api")
local http = require("spec.support.http")
local new_project = require("spec.support.project")
local process = require("spec.support.process")
local support = require("spec.support")

local assert_contains = support.assert_contains

local JOB = '{"task": "echo"}'
local TOKEN = { Authorization = "Bearer t" }
local MEBIBYTE = 2 ^ 20

local function head_of(line, ...)
  return table.concat({ line .. " HTTP/1.1", "Host: localhost", ... }, "\r\n") .. "\r\n\r\n"
end

local function head_of_post(length, ...)
  return head_of("POST /v1/jobs", ("Content-Length: %d"):format(length), ...)
end

local CHUNKED = head_of("POST /v1/jobs", "Transfer-Encoding: chunked")
local HEALTH = head_of("GET /healthz")

local function assert_refused(expected, connection)
  local status, body = connection:reply()
  assert.equal(expected, status .. " " .. support.records(body)[1].code)
end

describe("a request", function()
  after_each(api.clean_up)

  it("without the token is refused, whether or not its body has been sent", function()
    local server = api.start({ http = "token: t" })
    for _, head in ipairs({ head_of_post(8e6), head_of_post(10, "Expect: 100-continue"), CHUNKED }) do
      local connection = server:connect():send(head)
      assert_refused("401 unauthorized", connection)
      assert.is_true(connection:has_ended())
    end
    assert_refused("401 unauthorized", server:connect():post("/v1/jobs", (" "):rep(8e6)))
    assert_refused("400 invalid", server:connect():send(head_of("GET /healthz", "Content-Length: 8000000")))
  end)

  it("without a body keeps its connection when it is refused", function()
    local connection = api.start({ http = "token: t" }):connect()
    assert_refused("401 unauthorized", connection:request("GET", "/v1/info"))
    assert_refused("404 not_found", connection:request("GET", "/v1/nothing", nil, TOKEN))
    assert.equal(200, (connection:request("GET", "/v1/info", nil, TOKEN):reply()))
  end)

  it("with Expect: 100-continue gets 100, or 413 if its body would be too large", function()
    local server = api.start()
    assert_refused("413 too_large", server:connect():send(head_of_post(9e6, "Expect: 100-continue")))
    local connection = server:connect():send(head_of_post(#JOB, "Expect: 100-continue"))
    assert.equal(100, (connection:reply()))
    assert.equal(201, (connection:send(JOB):reply()))
  end)

  it("may have chunks with extensions, and trailers", function()
    local connection = api.start():connect()
    connection:send(CHUNKED .. '9;a=b;c="d e"\r\n{"task": \r\n7;f\r\n"echo"}\r\n0;g\r\nDigest: none\r\n\r\n')
    assert.equal(201, (connection:reply()))
    connection:send(head_of("GET /healthz", "Transfer-Encoding: chunked") .. "2;a=b\r\n{}\r\n0\r\n\r\n")
    assert.equal(200, (connection:reply()))
  end)

  it("may have thousands of small chunks", function()
    local chunks = ("1\r\n \r\n"):rep(1e5) .. ("%x\r\n%s\r\n0\r\n\r\n"):format(#JOB, JOB)
    assert.equal(201, (api.start():connect():send(CHUNKED .. chunks):finish_sending():reply()))
  end)

  it("is refused as soon as its chunks pass the limit", function()
    local connection = api.start():connect():send(CHUNKED .. ("100000\r\n" .. (" "):rep(MEBIBYTE) .. "\r\n"):rep(9))
    assert_refused("413 too_large", connection)
  end)

  for name, case in pairs({
    ["size"] = { "", "1" },
    ["size of leading zeros"] = { "", "0" },
    ["extension"] = { "1;", "a" },
    ["trailer"] = { "0\r\nA: ", "a" },
  }) do
    it("is refused if a chunk's " .. name .. " never ends", function()
      local server = api.start()
      local connection = server:connect():send(CHUNKED .. case[1])
      connection:flood(case[2]:rep(65536), MEBIBYTE, support.timeout)
      assert.matches("^4%d%d$", (connection:reply()))
      assert.is_true(connection:has_ended())
      assert.equal(0, server:get("/v1/stats").submitted)
    end)
  end

  it("may have 64 KiB of headers, space after a header's value, and a whole URL as its target", function()
    local server = api.start({ http = "token: t" })
    server:get("/v1/info", nil, { Authorization = "Bearer t \t", Host = "localhost ", Large = ("x"):rep(65000) })
    assert.equal(200, (server:connect():request("GET", "http://localhost/v1/stats?ages=true", nil, TOKEN):reply()))
  end)

  it("is refused if it has thousands of parameters, or an encoding other than chunked", function()
    local server = api.start()
    assert_refused("400 invalid", server:connect():request("GET", "/healthz?" .. ("a&"):rep(5000)))
    assert.is_true(server:connect():send(head_of("POST /v1/jobs", "Transfer-Encoding: gzip")):reply() >= 400)
  end)

  it("is refused if it has both a length and chunks", function()
    local chunks = ("%x\r\n%s\r\n0\r\n\r\n"):format(#JOB, JOB)
    local connection = api.start():connect():send(head_of_post(3, "Transfer-Encoding: chunked") .. chunks)
    assert.equal(400, (connection:reply()))
    assert.is_true(connection:has_ended())
  end)
end)

describe("a connection", function()
  after_each(api.clean_up)

  it("has its pipelined requests answered in order, and is closed once its client has finished", function()
    local server = api.start({ store = "sqlite" })
    local connection = server:connect():send((head_of_post(#JOB) .. JOB .. HEALTH):rep(20)):finish_sending()
    for _ = 1, 20 do
      assert.same({ 201, 200 }, { connection:reply(), (connection:reply()) })
    end
    assert.is_true(connection:has_ended())
    assert.is_true(server:connect():send("GET /healthz HT"):finish_sending():has_ended())
  end)

  for _, store in ipairs({ "memory", "sqlite" }) do
    it("gets its reply though its client has finished sending, on " .. store, function()
      local server = api.start({ store = store })
      -- libmicrohttpd handles its oldest connection differently from the others.
      assert.equal(200, (server:connect():send(HEALTH):reply()))
      assert.equal(201, (server:connect():post("/v1/jobs", JOB):finish_sending():reply()))
      assert.equal(200, (server:connect():request("GET", "/v1/jobs"):finish_sending():reply()))
      local waiting = server:connect():post("/v1/jobs?wait=10m", '{"task": "echo", "delay": "1h"}')
      assert.equal(201, (waiting:finish_sending():reply()))
    end)
  end

  it("is not read from while its client reads no replies", function()
    local server = api.start({ http = "token: t" })
    local connection = server:connect()
    -- The system's buffers hold a few MiB.
    assert.is_true(connection:flood(HEALTH:rep(1000), 64 * MEBIBYTE, 0.3) < 64 * MEBIBYTE)
    assert.equal("ok", server:get("/healthz").status)
    for _ = 1, 1000 do
      assert.equal(200, (connection:reply()))
    end
  end)

  it("with unfinished headers is closed when hundreds follow it, unless it has sent the token", function()
    local server = api.start({ http = "token: t" })
    local client = server:connect():request("GET", "/v1/info", nil, TOKEN)
    assert.equal(200, (client:reply()))
    local silent, first = server:connect(), server:connect():send("GET / HTTP/1.1\r\nA: ")
    for _ = 1, 300 do
      server:connect():send("GET / HTTP/1.1\r\nA: ")
    end
    assert.is_true(first:has_ended())
    for _, connection in ipairs({ client, silent, server:connect() }) do
      assert.equal(201, (connection:request("POST", "/v1/jobs", JOB, TOKEN):reply()))
    end
  end)

  it("gets its health check answered among hundreds that come at once", function()
    local server, connections = api.start({ store = "sqlite", http = "token: t" }), {}
    for index = 1, 400 do
      connections[index] = server:connect()
    end
    for _, connection in ipairs(connections) do
      connection:send(HEALTH)
    end
    for _, connection in ipairs(connections) do
      assert.equal(200, (connection:reply()))
    end
  end)
end)

describe("a server with more connections than descriptors #full", function()
  after_each(api.clean_up)

  local OPEN_FILES = [[
    function tasks.open_files()
      local files = {}
      for index = 1, 20 do files[index] = assert(io.open("/dev/null")) end
      for _, file in ipairs(files) do file:close() end
      return #files
    end]]

  local function start()
    local project = new_project("http: {listen: 0, token: t}", OPEN_FILES)
    local command = { "sh", "-c", 'ulimit -n 160; exec "$0" run --workers 1', process.moonq }
    local worker = process.start(command, { folder = project.folder })
    worker:await("err", "running with")
    return tonumber(worker.err:match("127.0.0.1:(%d+)"))
  end

  for name, text in pairs({
    ["are silent"] = "",
    ["stop in their headers"] = "GET / HT",
    ["are idle after a reply"] = HEALTH,
    ["are idle after a request with the token"] = head_of("GET /v1/info", "Authorization: Bearer t"),
    ["wait for jobs"] = head_of("POST /v1/jobs?wait=10m", "Authorization: Bearer t", "Content-Length: 31")
      .. '{"task": "echo", "delay": "1h"}',
  }) do
    it("runs jobs and serves new clients while the others " .. name, function()
      local port = start()
      for _ = 1, 200 do
        http.connect(port):send(text)
      end
      assert.equal(200, (http.connect(port):send(HEALTH):reply()))
      local _, body = http.connect(port):request("POST", "/v1/jobs", '{"task": "open_files"}', TOKEN):reply()
      local path = "/v1/jobs/" .. support.records(body)[1].id
      local record = support.await(function()
        local _, found = http.connect(port):request("GET", path, nil, TOKEN):reply()
        return not found:find('"finished_at":null') and found
      end)
      assert_contains('"result":20', record)
    end)
  end
end)
