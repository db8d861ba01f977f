-- A `moonq run` that serves HTTP, and a client that checks every reply against the OpenAPI file.
local assert = require("luassert")
local http = require("spec.support.http")
local json = require("dkjson")
local new_project = require("spec.support.project")
local openapi = require("spec.support.openapi")
local support = require("spec.support")

local api = { succeeded_operations = {} }

local Server = {}
Server.__index = Server

-- Options: `store`, `tasks` and `yaml` as for a project, `http` for more keys of that map, and `workers`.
function api.start(options)
  options = options or {}
  local store = options.store or "memory"
  local yaml = (store == "memory" and "store: memory\n" or "") .. (options.yaml or "")
  local project = new_project(("%s\nhttp: {listen: 0, %s}\n"):format(yaml, options.http or ""), options.tasks, store)
  return setmetatable({ project = project }, Server):start(options.workers)
end

function Server:start(workers)
  self.worker = self.project:start_worker("--workers " .. (workers or 1))
  self.port = tonumber(self.worker.err:match("listening on http://[%d.]+:(%d+)"))
  return self
end

-- A second process on the same store.
function Server:start_another()
  return setmetatable({ project = self.project }, Server):start()
end

function Server:connect()
  return assert(http.connect(self.port))
end

-- A body that is a table is sent as JSON. Gives the status, the body, decoded if it is JSON, and the head.
function Server:try(method, target, body, headers)
  body = type(body) == "table" and json.encode(body) or body
  local connection = self:connect():request(method, target, body, headers)
  local status, text, head = connection:reply()
  connection:close()
  self.worker:read(0)
  local operation = openapi.check(method, target, status, head, text)
  if status < 400 then
    api.succeeded_operations[operation] = true
  end
  return status, head:find("application/json") and json.decode(text) or text, head
end

for _, method in ipairs({ "GET", "POST" }) do
  Server[method:lower()] = function(self, ...)
    local status, body = self:try(method, ...)
    assert.is_true(status < 300, json.encode(body))
    return body
  end
end

function Server:enqueue(entry)
  return self:post("/v1/jobs", entry).id
end

function Server:await(id, state)
  return support.await(function()
    local job = self:get("/v1/jobs/" .. id)
    return job.state == state and job
  end)
end

-- `expected` is a status and a code, such as "400 invalid". Gives the head.
function Server:assert_refuses(expected, part, ...)
  local status, body, head = self:try(...)
  assert.equal(expected, status .. " " .. tostring(body.code), json.encode(body))
  support.assert_contains(part, body.message)
  return head
end

-- The samples, by their names with their labels.
function Server:metrics()
  local samples = {}
  for name, value in ("\n" .. self:get("/metrics")):gmatch("\nmoonq_([^\n]+) (%S+)") do
    samples[name] = tonumber(value)
  end
  return samples
end

function api.clean_up()
  http.clean_up()
  support.clean_up()
end

return api
