-- A task that keeps values until it passes limits.memory. Its payload is a seed, which chooses the values, their
-- sizes, how they are kept, and what runs around the loop.
local ffi = require("ffi")
local json = require("moonq").json
local new_table = require("table.new")

local function fill(count, key_step)
  local filled = {}
  for i = 1, count do filled[i * key_step] = i .. "" end
  return filled
end

local function nest(depth)
  return depth == 0 and {} or { nest(depth - 1), depth }
end

local function double(text, times)
  for _ = 1, times do text = text .. text end
  return text
end

local function new_proxy(finalizer)
  local proxy = newproxy(true)
  getmetatable(proxy).__gc = finalizer
  return proxy
end

local MAKERS = {
  function(i) return { i, i } end,
  function(i) return 1LL * i end,
  function(i) return function() return i end end,
  function(i, size) return ("x"):rep(i % size) .. i end,
  function(i, size) return ("%d %s"):format(i, ("z"):rep(size)) end,
  function(i, size) return table.concat({ i, ("q"):rep(size), i }, ",") end,
  function(i, size) return (("ab"):rep(size):gsub("a", function(letter) return letter .. i end)) end,
  function(i, size) return double(tostring(i), i % (size % 28 + 1)) end,
  function(i, size) return i > size % 500 + 100 and ("x"):rep(size * 1000) or i end,
  function(i, size) return ffi.new("char[?]", i % size) end,
  function(i, size) return new_table(i % size, i % 7) end,
  function() return ffi.gc(ffi.new("int[1]"), math.floor) end,
  function(i, size) return new_proxy(function() assert(i % 3 > 0, ("y"):rep(size)) end) end,
  function(_, size) return coroutine.wrap(fill)(size % 300, 1) end,
  function(_, size) return fill(size, 1.5) end,
  function(_, size) return nest(size % 3000) end,
  function(_, size) return loadstring("return {" .. ("1,"):rep(size % 1000) .. "}") end,
  function(_, size) return json.decode("[" .. ("{},"):rep(size) .. "1]") end,
}

local KEEPERS = {
  function(kept, i, value) kept[i] = value return kept end,
  function(kept, i, value) kept["key" .. i] = value return kept end,
  function(kept, i, value) kept[i + 0.5] = value return kept end,
  function(kept, _, value) return { kept, value } end,
}

local CALLERS = {
  function(run) run() end,
  function(run) coroutine.wrap(run)() end,
  function(run) while true do pcall(run) end end,
  function(run) while true do xpcall(run, debug.traceback) end end,
}

local function pick(choices)
  return choices[math.random(#choices)]
end

-- Leaves frames deeper in the stack than the loop's own, where stale pointers then lead.
local function descend(depth)
  return depth == 0 and os.time() or descend(depth - 1) + 1
end

return {
  hoard = function(_, seed)
    math.randomseed(seed)
    if math.random(4) == 1 then jit.off() end
    local make_kept, make_garbage, keep = pick(MAKERS), pick(MAKERS), pick(KEEPERS)
    local size, depth = math.floor(10 ^ (math.random() * 3)) + 1, math.random(30)
    local kept = {}
    pick(CALLERS)(function()
      descend(depth)
      for i = 1, 1e9 do
        kept = keep(kept, i, { make_kept(i, size), ("-"):rep(size) .. i })
        rawset(_G, "garbage", make_garbage(i, size))
      end
    end)
  end,
}
