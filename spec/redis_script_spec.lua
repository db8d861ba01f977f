-- The structure of the script in lua/redis. What it does is tested through the store.
local process = require("spec.support.process")

local FOLDER = process.root .. "/lua/redis/"

-- Each kind of work item that a release can leave in a store. A list never changes.
local RELEASED_KINDS = {
  ["1.0.0"] = {
    "batches.begin",
    "batches.vet",
    "batches.write",
    "holdings.recover",
    "orders.erase",
    "outcomes.post",
    "ready.sweep",
    "ties.release",
    "ties.take_stock",
    "ties.tell_dependant",
  },
}

local function source_of(module)
  return process.read(FOLDER .. module .. ".lua")
end

-- Only for the modules that load without Redis.
local function load_module(name)
  local module = name:match("^redis%.(.*)")
  return setfenv(assert(loadstring(source_of(module), name)), { require = load_module })()
end

local function assert_is_defined(target, what)
  assert(target, what .. " has no handler")
  local source = source_of(target:match("^[^.]*"))
  assert(source:find("\nfunction " .. target .. "(", 1, true), ("%s has the missing handler %s"):format(what, target))
end

describe("the Redis script", function()
  local dispatch = load_module("redis.dispatch")

  for release, kinds in pairs(RELEASED_KINDS) do
    it(("has a handler for each kind of work item that release %s stores"):format(release), function()
      for _, kind in ipairs(kinds) do
        assert_is_defined(dispatch.HANDLERS[kind], kind)
      end
    end)
  end

  it("has a handler for each of its own operations and kinds of work item", function()
    for operation, target in pairs(dispatch.OPERATIONS) do
      assert_is_defined(target, operation)
    end
    for _, kind in pairs(load_module("redis.kinds")) do
      assert_is_defined(dispatch.HANDLERS[kind], kind)
    end
  end)

  it("has no cycle of requires", function()
    local is_open = {}
    local function visit(module, path)
      assert(not is_open[module], "a cycle: " .. path)
      if is_open[module] == nil then
        is_open[module] = true
        for required in source_of(module):gmatch('require%("redis%.([%w_]+)"%)') do
          visit(required, path .. " -> " .. required)
        end
        is_open[module] = false
      end
    end
    for _, path in ipairs(require("pl.dir").getfiles(FOLDER, "*.lua")) do
      local module = path:match("([%w_]+)%.lua$")
      visit(module, module)
    end
  end)
end)
