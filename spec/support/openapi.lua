-- Checks replies against docs/openapi.yaml. It is stricter than the file: a member that the file does not list fails.
local json = require("dkjson")
local process = require("spec.support.process")

local openapi = { document = require("lyaml").load(process.read("docs/openapi.yaml")) }

local function resolve(node)
  local target = node["$ref"] and openapi.document
  for key in (node["$ref"] or ""):gmatch("/([^/]+)") do
    target = assert(target[key], node["$ref"])
  end
  return target or node
end

local function has_type(value, name)
  if value == json.null or type(value) ~= "table" then
    local own = value == json.null and "null" or type(value)
    return own == name or (name == "integer" and own == "number" and value % 1 == 0)
  end
  return getmetatable(value).__jsontype == name
end

local function is_any(choices, holds)
  return require("pl.tablex").find_if(type(choices) == "table" and choices or { choices }, holds) ~= nil
end

local check

local function check_members(value, schema, place)
  for _, name in ipairs(schema.required or {}) do
    assert(value[name] ~= nil, place .. " lacks " .. name)
  end
  for name, member in pairs(value) do
    local member_schema = (schema.properties or {})[name] or schema.additionalProperties
    check(member, assert(member_schema, place .. " has an unlisted " .. name), place .. "." .. name)
  end
end

function check(value, schema, place)
  schema = resolve(schema)
  for keyword, holds in pairs({
    type = function(name) return has_type(value, name) end,
    enum = function(choice) return choice == value end,
    anyOf = function(choice) return (pcall(check, value, choice, place)) end,
    minimum = function(least) return value >= least end,
    maximum = function(most) return value <= most end,
    format = function() return value == json.null or value:find("^%d+%-%d%d%-%d%dT[%d:.]+Z$") end,
  }) do
    assert(schema[keyword] == nil or is_any(schema[keyword], holds), place .. " fails its " .. keyword)
  end
  if schema.type and has_type(value, "object") then
    check_members(value, schema, place)
  end
  for index, item in ipairs(schema.items and value or {}) do
    check(item, schema.items, ("%s[%d]"):format(place, index))
  end
end

local function find_operation(method, path)
  local found = openapi.document.paths[path]
  for template, operations in pairs(found and {} or openapi.document.paths) do
    found = path:find("^" .. template:gsub("%b{}", "[^/]+") .. "$") and operations or found
  end
  return found and found[method:lower()]
end

-- Returns the id of the operation, if the route has one.
function openapi.check(method, target, status, head, body)
  local operation = find_operation(method, target:match("^[^?]*"))
  local responses = operation and operation.responses or { default = openapi.document.components.responses.Error }
  local response = resolve(assert(responses[status >= 400 and "default" or tostring(status)], "an unlisted status"))
  local schema = assert(response.content[head:match("Content%-Type: ([%w/]+)")], head).schema
  if schema then
    check(assert(json.decode(body, 1, json.null)), schema, ("%s %s gave %s, whose body"):format(method, target, body))
  end
  return operation and operation.operationId
end

return openapi
