-- Finds each finalizer before the collector calls it, so that runtime/exec/lua/stdlib/finalizers.c can protect it.

---@class moonq.FinalizersNative
---@field protect fun(finalizer: any): function
---@field protect_metatable fun(metatable: any): boolean? Replaces an unprotected __gc field, and then returns true.
---@field protect_proxy fun(guard: userdata)

---@type moonq.FinalizersNative
local native = ...

-- A script may replace any global, and moonq must go on working.
local next, pcall, type = next, pcall, type
local get_metatable, set_metatable, set_environment = debug.getmetatable, debug.setmetatable, debug.setfenv
local new_proxy = rawget(_G, "newproxy")
local protect, protect_metatable = native.protect, native.protect_metatable

---Makes the metatable of one of this file's own objects. At the end of a Lua stack, even calling a finalizer raises.
---Only pcall needs no room there, and it calls the object.
---@param finalizer function
---@return table
local function finalized_by(finalizer)
  return { __gc = pcall, __call = finalizer }
end

---@type table<table, true> The metatables that scripts have given to objects. Each can get a new __gc field later.
local watched = setmetatable({}, { __mode = "k" })

-- The FFI takes a finalizer once for each object: in ffi.gc, or from the metatable when it makes the object.

local ffi = require("ffi")
local ffi_gc, ffi_metatype = ffi.gc, ffi.metatype

---@type table<any, function> With this cache, a loop around ffi.gc can be compiled.
local protected = setmetatable({}, { __mode = "kv" })

---@param finalizer any
---@return function
local function protect_once(finalizer)
  local wrapper = protected[finalizer]
  if not wrapper then
    wrapper = protect(finalizer)
    protected[finalizer] = wrapper
  end
  return wrapper
end

rawset(ffi, "gc", function(object, finalizer)
  return ffi_gc(object, finalizer and protect_once(finalizer) or nil)
end)

rawset(ffi, "metatype", function(ctype, metatable)
  if type(metatable) == "table" then
    protect_metatable(metatable)
    watched[metatable] = true
  end
  return ffi_metatype(ctype, metatable)
end)

-- A LuaJIT that lets an error leave a finalizer keeps each cdata's finalizer in the environment of ffi.gc.
local cdata_finalizers = debug.getfenv(ffi_gc)

local function protect_existing_cdata()
  for object, finalizer in next, cdata_finalizers do
    if type(object) == "cdata" then
      cdata_finalizers[object] = protect_once(finalizer)
    end
  end
end

-- The collector reads a userdata's finalizer only when it calls it, and finalizes newer objects first. So a userdata
-- gets a newer one as its guard, whose finalizer protects whatever finalizer the older one has by then.

local GUARD = finalized_by(native.protect_proxy)

---@param object userdata It must have a metatable.
---@return table pair Keeps the guard alive. If the object outlives its guard, protect_known takes over.
local function add_guard(object)
  local guard = new_proxy()
  local pair = { object, guard }
  set_metatable(guard, GUARD)
  set_environment(guard, pair)
  watched[get_metatable(object)] = true
  return pair
end

rawset(_G, "newproxy", function(kind)
  local proxy = new_proxy(kind)
  if kind then
    set_environment(proxy, add_guard(proxy))
  end
  return proxy
end)

rawset(debug, "setmetatable", function(value, metatable)
  local result = set_metatable(value, metatable)
  if type(value) == "userdata" and metatable then
    protect_metatable(metatable)
    add_guard(value)
  end
  return result
end)

-- C modules keep their metatables in the registry, and can add one at any time.

local registry = debug.getregistry()

local function protect_registered()
  for _, value in next, registry do
    protect_metatable(value)
  end
end

-- This runs both in and outside of finalizers. In Debian 12's LuaJIT, a compiled loop over `next` that meets a value of
-- another type repeats until a side trace is recorded, and none is recorded in a finalizer.
jit.off(protect_registered)

---@param ... any
---@return any ...
local function after_opening(...)
  protect_registered()
  return ...
end

-- These two loaders find C modules.
for index = 3, 4 do
  local find = package.loaders[index]
  package.loaders[index] = function(name)
    local open = find(name)
    if type(open) ~= "function" then
      return open
    end
    return function(...)
      return after_opening(open(...))
    end
  end
end

local function protect_known()
  protect_registered()
  local has_changed = false
  for metatable in next, watched do
    has_changed = protect_metatable(metatable) or has_changed
  end
  if has_changed then
    protect_existing_cdata()
  end
end

-- The sentinel is finalized before every cdata, and before every userdata that has survived a cycle.
local SENTINEL

local function add_sentinel()
  set_metatable(new_proxy(), SENTINEL)
end

SENTINEL = finalized_by(protect(function()
  add_sentinel()
  protect_known()
end))

add_sentinel()

return protect_registered
