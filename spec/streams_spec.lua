-- The functions of io on files that block, and on the streams that workers share.
local process = require("spec.support.process")
local support = require("spec.support")

-- The host reports on descriptor 3, because its standard streams are FIFOs that nobody serves.
local HOST = [[
  local report = assert(io.open("/dev/fd/3", "a"))
  local runtime = assert(require("moonq").open({
    workers = 4,
    scripts = { "tasks.lua" },
    queues = { default = { isolation = os.getenv("ISOLATION") } },
    limits = { stop_grace = 0 },
  }))
  local function submit(source, timeout) return runtime:submit("it", source, { timeout = timeout }) end
  local function expect_timeouts(sources)
    local futures = {}
    for _, source in ipairs(sources) do futures[source] = submit(source, "30ms") end
    for source, future in pairs(futures) do
      local job = future:wait()
      if not job.error or job.error.kind ~= "timeout" then
        report:write(source, ": ", job.error and job.error.message or "done", "\n")
      end
    end
  end
  -- Starts a job without a timeout, and waits until a thread is blocked in a system call on that descriptor.
  local function block(source, descriptor)
    local future = submit(source)
    local calls = ("^[01] 0x%x "):format(descriptor)
    calls = jit.arch == "x64" and calls or ("^6[34] 0x%x "):format(descriptor)
    repeat
      local found
      for thread in require("posix.dirent").files("/proc/self/task") do
        local file = io.open("/proc/self/task/" .. thread .. "/syscall")
        found = found or (file and file:read("*a") or ""):find(calls)
        if file then file:close() end
      end
      future:wait("1ms")
    until found
    return future
  end
  local function finish()
    runtime:close()
    report:write("finished\n")
    report:close()
    require("posix.unistd")._exit(0)
  end
]]

local TASKS = support.script([[
  large = ("x"):rep(2 ^ 18)
  -- Has bytes in its buffer, and no room in its FIFO.
  function full()
    local file = io.open("full", "r+")
    os.execute("dd if=/dev/zero of=full oflag=nonblock bs=4096 2>/dev/null")
    file:write("buffered")
    return file
  end
  function tasks.it(_, source) assert(loadstring(source))() end]])

local function run_host(body, isolation)
  local folder = process.folder({ ["host.lua"] = HOST .. body .. "\nfinish()", ["tasks.lua"] = TASKS })
  local script = 'mkfifo in out lonely quiet full && exec "$0" host.lua 3>report 4<>quiet <>in 1<>out'
  local command = { "sh", "-c", script, process.interpreter }
  local result = process.run(command, { folder = folder, env = { ISOLATION = isolation or "thread" } })
  assert.equal("finished\n", process.read(folder .. "/report"), result.err)
  assert.is_nil(result.err:find("stuck"), result.err)
end

describe("a task is stopped", function()
  after_each(support.clean_up)

  for _, isolation in ipairs({ "thread", "process" }) do
    it("in every call that waits for a FIFO, in a " .. isolation, function()
      local body = [[expect_timeouts({
        'io.open("lonely")', 'io.lines("lonely")', 'io.input("lonely")', 'loadfile("lonely")',
        'io.open("quiet"):read("*a")', 'io.open("quiet"):read("*n")', 'io.open("quiet"):read(0)',
        'io.lines("quiet")()', 'io.open("quiet"):lines()()', 'loadfile("quiet")', 'dofile("quiet")',
        'package.path = "./?" require("lonely")',
        'full():write(large)', 'full():flush()', 'full():seek("set")', 'full():close()', 'full():setvbuf("no")',
        'full() collectgarbage()', 'kept = full() while true do end', 'kept = full() io.popen("true")',
        'loadfile("/dev/fd/" .. require("posix.stdio").fileno(io.popen("yes \'\'")))',
      })]]
      run_host(body, isolation)
    end)
  end

  it("while another worker holds standard input", function()
    run_host([[
      local holder = block("io.read()", 0)
      expect_timeouts({
        'io.read()', 'io.stdin:read("*n")', 'io.lines()()', 'io.stdin:lines()()', 'io.stdin:seek()',
        'io.stdin:setvbuf("no")', 'loadfile()', 'dofile()', 'debug.debug()',
      })
      assert(submit('assert(io.popen("echo free"):read() == "free")'):wait().state == "done")
      holder:cancel()]])
  end)

  it("while another worker holds standard output", function()
    run_host([[
      local holder = block("io.write(large)", 1)
      expect_timeouts({
        'io.write("x")', 'for _ = 1, 1e9 do io.stdout:write("x") end', 'io.flush()', 'io.stdout:flush()',
        'io.stdout:seek()', 'io.stdout:setvbuf("no")',
      })
      local unbuffered = 'local pipe = io.popen("echo free") pipe:setvbuf("no") assert(pipe:read() == "free")'
      assert(submit(unbuffered):wait().state == "done")
      holder:cancel()]])
  end)

  it("in a read of standard input, which then works for the next task", function()
    run_host([[
      expect_timeouts({ "io.read()" })
      os.execute("echo line >in")
      assert(submit('assert(io.read() == "line")'):wait().state == "done")]])
  end)
end)

describe("the functions of io", function()
  after_each(support.clean_up)

  it("give the results and messages of plain LuaJIT", function()
    local source = [[
      local folder = ...
      local path, seen = folder .. "/text", {}
      local function see(...)
        local parts = { select("#", ...) }
        for index = 1, parts[1] do
          local value = select(index, ...)
          local is_opaque = type(value) == "userdata" or type(value) == "function"
          parts[#parts + 1] = is_opaque and type(value) or tostring(value):gsub(folder:gsub("%p", "%%%0"), "")
        end
        seen[#seen + 1] = table.concat(parts, "|")
      end
      local function try(body) see(pcall(body)) end
      local file = io.open(path, "w+")
      see(file:write("return ", 12, "\n3.5 rest\n", "last"))
      local pipe = io.popen("cat " .. path)
      see(pipe:read("*a"), pipe:close())
      see(file:flush(), file:seek("set"), file:setvbuf("no"))
      see(file:read("*l", "*n", 2, "*L", "*a", "*l"))
      try(function() file:read("bad") end)
      try(function() file.read(nil) end)
      try(function() file.write() end)
      try(function() file:write({}) end)
      try(function() file:seek("bad") end)
      try(function() io.read({}) end)
      try(function() io.write(nil) end)
      try(function() io.stderr:write("", {}) end)
      try(function() io.lines(folder .. "/none") end)
      try(function() io.lines({}) end)
      try(function() io.popen() end)
      try(function() io.popen("true", false) end)
      try(function() local run = io.popen run({}) end)
      try(function() io.output(folder .. "/none/none") end)
      try(function() for _ in io.lines(folder) do end end)
      local lines = io.lines(path, 3, "*l")
      for _ = 1, 5 do try(function() see(lines()) end) end
      io.input(path)
      see(io.read(), io.lines()())
      io.input():close()
      try(function() io.read() end)
      io.input(io.stdin)
      io.output(folder .. "/chunk")
      see(io.write("#!/bin/lua\nreturn debug.getinfo(1).source, value"), io.flush(), io.close())
      try(function() io.write("closed") end)
      io.output(io.stdout)
      see(loadfile(folder .. "/chunk", "t", { debug = debug, value = 1 })())
      see(dofile(folder .. "/chunk"))
      see(loadfile(folder .. "/chunk", "b"))
      see(loadfile(path))
      see(loadfile(folder))
      see(loadfile(folder .. "/none"))
      file:close()
      try(function() file:read() end)
      try(function() file:lines() end)
      return seen]]
    local job = support.run_body("return loadstring(payload[1], '=it')(payload[2])", { source, process.folder() })
    assert.same({ loadstring(source, "=it")(process.folder()) }, { job.result, job.error })
  end)
end)
