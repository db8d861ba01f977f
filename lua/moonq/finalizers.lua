-- Finds each finalizer before the collector calls it, so that runtime/exec/lua/stdlib/finalizers.c can protect it.

---@class moonq.FinalizersNative
---@field protect fun(finalizer: any): function
---@field protect_metatable fun(metatable: any) Replaces its __gc field, if it has one.
---@field protect_proxy fun(guard: userdata)

---@type moonq.FinalizersNative
local native = ...

-- A script may replace any global, and moonq must go on working.
local next, type = next, type
local get_metatable, set_metatable, set_environment = debug.getmetatable, debug.setmetatable, debug.setfenv
local new_proxy = rawget(_G, "newproxy")
local protect, protect_metatable = native.protect, native.protect_metatable

-- The FFI takes a finalizer once, in a call.

local ffi = require("ffi")
local ffi_gc, ffi_metatype = ffi.gc, ffi.metatype

---@type table<any, function> With this cache, a loop around ffi.gc can be compiled.
local protected = setmetatable({}, { __mode = "kv" })

rawset(ffi, "gc", function(object, finalizer)
  if not finalizer then
    return ffi_gc(object, nil)
  end
  local wrapper = protected[finalizer]
  if not wrapper then
    wrapper = protect(finalizer)
    protected[finalizer] = wrapper
  end
  return ffi_gc(object, wrapper)
end)

rawset(ffi, "metatype", function(ctype, metatable)
  protect_metatable(metatable)
  return ffi_metatype(ctype, metatable)
end)

-- A script can set the finalizer of a proxy at any time. So each proxy has a guard that dies with it. The newer object
-- is finalized first, and the guard then protects whatever finalizer the proxy has.

local GUARD = { __gc = native.protect_proxy }

rawset(_G, "newproxy", function(kind)
  local proxy = new_proxy(kind)
  if kind then
    local guard = new_proxy()
    local pair = { proxy, guard }
    set_metatable(guard, GUARD)
    set_environment(guard, pair)
    set_environment(proxy, pair)
  end
  return proxy
end)

rawset(debug, "setmetatable", function(value, metatable)
  if type(value) == "userdata" then
    protect_metatable(metatable)
  end
  return set_metatable(value, metatable)
end)

-- C modules keep their metatables in the registry, and can add one at any time.

local registry = debug.getregistry()

local function protect_registered()
  for _, value in next, registry do
    protect_metatable(value)
  end
end

local function protect_in_each_cycle()
  local sentinel = new_proxy(true)
  get_metatable(sentinel).__gc = protect(function()
    protect_in_each_cycle()
    protect_registered()
  end)
end

protect_in_each_cycle()

return protect_registered
