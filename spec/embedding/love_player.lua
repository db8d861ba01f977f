-- Takes the place of the LÖVE example's main.lua, which it runs as game.lua. It plays, and reports what it sees.
require("game")
local terrain = require("terrain")

local TIMEOUT_SECONDS = 45
local next_frame = coroutine.yield

local function await(condition)
  repeat
    next_frame()
  until condition()
end

local function is_painted()
  return terrain.pending() == 0
end

-- Saves the window's pixels as they are, for the spec to compare.
local function look(name)
  local pixels
  love.graphics.captureScreenshot(function(image)
    pixels = image:getString()
  end)
  await(function()
    return pixels
  end)
  local file = assert(io.open(name .. ".rgba", "wb"))
  file:write(pixels)
  file:close()
end

local function reload_with(source)
  local file = assert(io.open("tasks.lua", "w"))
  file:write(source)
  file:close()
  terrain.news = ""
  love.event.push("keypressed", "r")
  await(function()
    return terrain.news ~= "" and terrain.news ~= "reloading"
  end)
  print(terrain.news)
end

local play = coroutine.wrap(function()
  await(is_painted)
  look("first")

  reload_with("return {")
  await(is_painted)
  look("broken")

  reload_with("return { paint = function() io.open('running', 'w'):close() while true do end end }")
  await(function()
    return os.remove("running")
  end)
  look("busy")
  print(is_painted() and "painted" or "drew frames while painting")

  reload_with([[return { paint = function(_, area) return ("\200\30\90\255"):rep(area.size ^ 2) end }]])
  await(is_painted)
  look("plain")

  love.event.push("keypressed", "escape")
  while true do
    next_frame()
  end
end)

local update, started_at = love.update, os.time()

-- No time passes for the game, so its view stays where it starts.
function love.update()
  assert(os.time() < started_at + TIMEOUT_SECONDS, "the awaited event never came")
  update(0)
  play()
end

-- LÖVE's own handler would show the error and wait for a key.
function love.errorhandler(message)
  io.stderr:write(debug.traceback(tostring(message)), "\n")
  os.exit(1)
end
