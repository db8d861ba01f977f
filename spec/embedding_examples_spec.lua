local http = require("spec.support.http")
local process = require("spec.support.process")
local support = require("spec.support")

local function fixture(name)
  return process.read("spec/embedding/" .. name)
end

local function copy_of(example, changed_files)
  local folder = process.folder()
  assert.equal(0, process.run({ "cp", "-R", "examples/" .. example .. "/.", folder }).status)
  for name, text in pairs(changed_files or {}) do
    process.write(folder .. "/" .. name, text)
  end
  return folder
end

local function clean_up()
  http.clean_up()
  support.clean_up()
end

local function start_server(folder, program)
  local server = process.start({ program or process.build .. "/examples/server", "0" }, { folder = folder })
  server:await("err", "listening on [^\n]+\n")
  server.port = tonumber(server.err:match("127%.0%.0%.1:(%d+)"))
  server.folder = folder
  return server
end

local function post(server, path, body)
  return assert(http.connect(server.port)):post(path, body)
end

local function assert_reply(status, part, connection)
  local actual_status, body, head = connection:reply()
  support.assert_contains(part, head .. body)
  assert.equal(status, actual_status)
end

local function stop(server)
  server:signal("SIGTERM")
  assert.equal(0, server:finish().status, server.err)
end

describe("the game loop example #full", function()
  after_each(clean_up)

  local function play(changed_files, ...)
    return process.run({ process.build .. "/examples/game", ... }, { folder = copy_of("game-loop", changed_files) })
  end

  -- Gives the cell, counted from 1, where the moves end, and the set of cells on the way.
  local function walk(map, cell, moves)
    local stride = map:find("\n")
    local visited = { [cell] = true }
    for move in moves:gmatch(".") do
      cell = cell + ({ N = -stride, E = 1, S = stride, W = -1 })[move]
      assert.matches("[ @MX]", map:sub(cell, cell))
      visited[cell] = true
    end
    return cell, visited
  end

  -- By relaxing every cell until nothing changes, which is not how the example does it.
  local function distance(map, from, to)
    local stride, steps = map:find("\n"), { [from] = 0 }
    repeat
      local changed = false
      for cell in map:gmatch("()[ @MX]") do
        for _, neighbour in ipairs({ cell - stride, cell + 1, cell + stride, cell - 1 }) do
          if steps[neighbour] and steps[neighbour] + 1 < (steps[cell] or math.huge) then
            steps[cell], changed = steps[neighbour] + 1, true
          end
        end
      end
    until not changed
    return steps[to]
  end

  it("finds shortest paths, to the exit for the hero and to the hero for the monsters", function()
    local game = play({}, "levels/cellar.txt", "levels/garden.txt")
    assert.equal(0, game.status, game.err)
    for _, name in ipairs({ "levels/cellar.txt", "levels/garden.txt" }) do
      local map = process.read("examples/game-loop/" .. name)
      local story = assert(game.out:match("%f[%a]loaded " .. name .. "\n(.*)unloaded " .. name))
      local arrival, trail = walk(map, map:find("@"), story:match("hero at %d+,%d+: (%u+)\n"))
      assert.equal(map:find("X"), arrival)
      for x, y, moves in story:gmatch(" at (%d+),(%d+): (%u*)\n") do
        local from = y * map:find("\n") + x + 1
        local to = walk(map, from, moves)
        assert.is_true(trail[to])
        assert.equal(distance(map, from, to), #moves)
      end
    end
  end)

  it("cancels a level's running and waiting jobs, and waits for each before it frees the level", function()
    local corridor = "#######\n#MM@ X#\n#######\n"
    local game = play({ ["tasks.lua"] = fixture("game_tasks.lua"), one = corridor, two = corridor }, "one", "two")
    assert.equal(0, game.status, game.err)
    for _, name in ipairs({ "one", "two" }) do
      local story = game.out:match("%f[%a]loaded " .. name .. "\n(.*)unloaded " .. name)
      support.assert_contains("hero at 3,1: EE\n", story)
      support.assert_contains("monster at 1,1: cancelled\n", story)
      support.assert_contains("monster at 2,1: cancelled\n", story)
    end
  end)

  it("gives up on a level whose exit cannot be reached, and refuses one without an exit", function()
    local walled = play({ walled = " @#X\n" }, "walled")
    support.assert_contains("hero at 1,0: there is no way through\n", walled.out)
    assert.equal(1, walled.status)
    local empty = play({ empty = "#@#\n" }, "empty")
    support.assert_contains("empty: a map needs one hero (@) and an exit (X)", empty.err)
    assert.equal(1, empty.status)
  end)
end)

describe("the HTTP server example #full", function()
  after_each(clean_up)

  local CONFIGURATION = [[
scripts: [tasks.lua]
workers: 2
queues: { default: { capacity: 2 } }
tasks: { spin: { timeout: 10ms } }
limits: { shutdown_grace: 1h, payload: 32MiB }
]]

  local function start_with_fixture()
    local files = { ["tasks.lua"] = fixture("server_tasks.lua"), ["moonq.yaml"] = CONFIGURATION }
    return start_server(copy_of("http-server", files))
  end

  local function hold(server, name)
    local connection = post(server, "/hold", '"' .. name .. '"')
    server:await("err", "holding " .. name)
    return connection
  end

  local function release(server, name)
    process.write(server.folder .. "/" .. name, "")
  end

  it("answers as its README says, and explains a bad request", function()
    local server = start_server(copy_of("http-server"))
    local readme = process.read("examples/http-server/README.md")
    local body, path, answer = readme:match("%$ curl %-d (%S+) http://[^/]+(%S+)\n(.-\n)")
    local connection = post(server, path, body)
    assert_reply(200, "\r\n\r\n" .. answer, connection)
    assert_reply(422, "send a whole number", connection:post("/factor", "1.5"))
    assert_reply(400, "JSON", connection:post("/factor", "{"))
    assert_reply(404, 'did you mean "factor"', connection:post("/facter", "6"))
    stop(server)
  end)

  it("distinguishes a failure from a timeout, and does not reveal the failure's reason", function()
    local server = start_with_fixture()
    local status, body = post(server, "/raise"):reply()
    assert.same({ 500, "the task failed\n" }, { status, body })
    server:await("err", "a private detail")
    assert_reply(504, "took too long", post(server, "/spin"))
    assert_reply(200, "\r\n\r\nnull\n", post(server, "/nothing"))
    stop(server)
  end)

  it("answers each client as its job ends, and refuses more while the queue is full", function()
    local server = start_with_fixture()
    local early, late = hold(server, "early"), hold(server, "late")
    assert_reply(503, "Retry-After: 1", post(server, "/version"))
    release(server, "late")
    assert_reply(200, '"late on', late)
    assert_reply(200, '"first"', post(server, "/version"))
    release(server, "early")
    assert_reply(200, '"early on', early)
    stop(server)
  end)

  it("does not mistake a pipelined request for a disconnect", function()
    local server = start_with_fixture()
    local connection = hold(server, "ahead"):post("/version")
    assert_reply(200, '"first"', post(server, "/version"))
    release(server, "ahead")
    assert_reply(200, '"ahead on', connection)
    assert_reply(200, '"first"', connection)
    stop(server)
  end)

  for _, way in ipairs({ "close", "abort" }) do
    it("cancels the job of a client that disconnects by " .. way, function()
      local server = start_with_fixture()
      local connection = hold(server, "forever")
      connection[way](connection)
      server:await("err", "a client left; cancelled job")
      assert_reply(200, '"first"', post(server, "/version"))
      -- A job that was still running would keep the server for the hour of its grace.
      stop(server)
    end)
  end

  it("reloads on SIGHUP, unless the script is broken", function()
    local server = start_with_fixture()
    local running = hold(server, "old")
    process.write(server.folder .. "/tasks.lua", "return {")
    server:signal("SIGHUP")
    server:await("err", "kept the old code: [^\n]*tasks.lua:1")
    assert_reply(200, '"first"', post(server, "/version"))
    process.write(server.folder .. "/tasks.lua", (fixture("server_tasks.lua"):gsub("first", "second")))
    server:signal("SIGHUP")
    server:await("err", "\nreloaded\n")
    assert_reply(200, '"second"', post(server, "/version"))
    release(server, "old")
    assert_reply(200, "old on the first version", running)
    stop(server)
  end)

  it("finishes accepted jobs on SIGTERM, takes no more, and cancels the rest on another", function()
    local server = start_with_fixture()
    local finishing, endless = hold(server, "finishing"), hold(server, "endless")
    server:signal("SIGTERM")
    server:await("err", "shutting down")
    assert.is_nil(http.connect(server.port))
    release(server, "finishing")
    assert_reply(200, '"finishing on', finishing)
    assert_reply(503, "shutting down", finishing:post("/version"))
    stop(server)
    assert_reply(503, "cancelled", endless)
  end)

  it("writes out a reply that is larger than the socket's buffers before it exits", function()
    local server = start_with_fixture()
    local connection = post(server, "/large")
    connection:receive()
    server:signal("SIGTERM")
    server:await("err", "shutting down")
    local _, body = connection:reply()
    assert.equal(16e6 + #'""\n', #body)
    assert.equal(0, server:finish().status)
  end)
end)

-- LÖVE cannot load a sanitized module, and nobody installs a sanitized library.
if support.sanitized then
  return
end

describe("the C examples, outside the checkout #full", function()
  after_each(clean_up)

  local function build_as_readme_says(example, prefix)
    local folder = copy_of(example)
    local command = process.read(folder .. "/README.md"):match("\n(cc [^\n]+)")
    local search = prefix .. "/lib/pkgconfig:" .. (os.getenv("PKG_CONFIG_PATH") or "")
    local built = process.run({ "sh", "-c", command }, { folder = folder, env = { PKG_CONFIG_PATH = search } })
    assert.same({ 0, "" }, { built.status, built.err })
    return folder
  end

  it("build with pkg-config against an installed library, and run", function()
    local prefix = process.folder()
    local install = { "make", "install-library", "BUILD=" .. process.build, "PREFIX=" .. prefix, "DESTDIR=" }
    assert.equal(0, process.run(install, { env = { MAKEFLAGS = "" } }).status)

    local folder = build_as_readme_says("game-loop", prefix)
    process.write(folder .. "/bend", "@#\n X\n")
    support.assert_contains("hero at 0,0: SE\n", process.run({ "./game", "bend" }, { folder = folder }).out)

    local server = start_server(build_as_readme_says("http-server", prefix), "./server")
    assert_reply(200, '"factors":[2,2,3]', post(server, "/factor", "12"))
    stop(server)
  end)
end)

describe("the LÖVE example #full", function()
  after_each(clean_up)

  local WINDOW_WIDTH, ZOOM = 896, 2
  -- It crosses the borders of several chunks, and no text covers it.
  local AREA = { left = 40, top = 50, size = 150 }

  local function seen(folder, name)
    local window, cells = process.read(folder .. "/" .. name .. ".rgba"), {}
    for y = AREA.top, AREA.top + AREA.size - 1 do
      for x = AREA.left, AREA.left + AREA.size - 1 do
        local offset = (y * WINDOW_WIDTH + x) * ZOOM * 4
        cells[#cells + 1] = window:sub(offset + 1, offset + 4)
      end
    end
    return table.concat(cells)
  end

  it("shows what its task paints, draws while a task runs, and reloads on R unless the script is broken", function()
    local folder = copy_of("love-terrain", {
      ["game.lua"] = process.read("examples/love-terrain/main.lua"),
      ["main.lua"] = fixture("love_player.lua"),
    })
    local environment = { XDG_DATA_HOME = folder, XDG_CACHE_HOME = folder, SDL_VIDEODRIVER = "x11" }
    local game = process.run({ "xvfb-run", "--auto-servernum", "love", "." }, { folder = folder, env = environment })
    assert.equal(0, game.status, game.out .. game.err)
    assert.matches("tasks.lua:1: .*\nreloaded\ndrew frames while painting\nreloaded\n$", game.out)

    local landscape = dofile("examples/love-terrain/tasks.lua").paint(nil, AREA)
    assert.is_true(landscape ~= landscape:sub(1, 4):rep(AREA.size ^ 2), "the landscape has only one color")
    for _, moment in ipairs({ "first", "broken", "busy" }) do
      assert.is_true(seen(folder, moment) == landscape, moment .. ".rgba does not show the landscape")
    end
    assert.is_true(seen(folder, "plain") == ("\200\30\90\255"):rep(AREA.size ^ 2), "the new script did not paint")
  end)
end)
