-- The output handler of the busted processes that spec/run.lua starts. It prints a line for each file, and captures
-- everything else that the process writes, to be shown only for a spec that fails. --verbose turns the capture off.
local fcntl = require("posix.fcntl")
local results = require("spec.support.results")
local stat = require("posix.sys.stat")
local unistd = require("posix.unistd")

local MAX_STREAM_BYTES = 4096

local function redirect_output_to(path)
  local descriptor = assert(fcntl.open(path, fcntl.O_WRONLY + fcntl.O_CREAT + fcntl.O_APPEND, tonumber("600", 8)))
  assert(unistd.dup2(descriptor, unistd.STDOUT_FILENO))
  assert(unistd.dup2(descriptor, unistd.STDERR_FILENO))
  unistd.close(descriptor)
end

-- busted loads modules afresh for each file, so the failing file's own copy of the module is looked up here.
local function describe_programs()
  local process, parts = package.loaded["spec.support.process"], {}
  for _, child in ipairs(type(process) == "table" and process.recent_children() or {}) do
    local command = table.concat(child.arguments, " "):gsub("%s+", " "):sub(1, 300)
    parts[#parts + 1] = ("--- program: %s (status: %s)\n"):format(command, child.status or "not waited for")
    parts[#parts + 1] = results.section("its standard output", child.out, MAX_STREAM_BYTES)
    parts[#parts + 1] = results.section("its standard error", child.err, MAX_STREAM_BYTES)
  end
  return table.concat(parts)
end

local function describe_failure(message, trace)
  local text = type(message) == "table" and require("pl.pretty").write(message) or tostring(message)
  local traceback = trace and trace.traceback or ""
  return (text .. "\n" .. traceback):gsub("\n+", "\n"):gsub("\n?$", "\n", 1) .. describe_programs()
end

return function(options)
  local busted = require("busted")
  local full_name = require("busted.outputHandlers.base")().getFullName
  local folder, process_number = unpack(options.arguments)
  local own = results.open(folder, process_number)
  local terminal = assert(unistd.dup(unistd.STDOUT_FILENO))
  fcntl.fcntl(terminal, fcntl.F_SETFD, fcntl.FD_CLOEXEC)
  local own_files, file_began, passed, failed = {}, 0, 0, 0

  local function on(event, action)
    busted.subscribe(event, function(...)
      action(...)
      return nil, true
    end)
  end

  local function title_of(element)
    local place = element.trace and element.trace.short_src
    return (place and ("%s:%d: "):format(place, element.trace.currentline) or "") .. full_name(element)
  end

  local function add_failure(element, _, message, trace)
    failed = failed + 1
    unistd.write(terminal, ("FAILED  %s\n"):format(title_of(element)))
    own:add_failure(title_of(element), describe_failure(message, trace))
  end

  on({ "suite", "start" }, function()
    if not options.verbose then
      redirect_output_to(own:path("output"))
    end
  end)

  -- Every process goes through all the files, and a file is run by the process that first makes its folder.
  on({ "file", "start" }, function(file)
    own_files[file.name] = own_files[file.name] or stat.mkdir(folder .. "/" .. file.name:gsub("/", "-"))
    if not own_files[file.name] then
      getmetatable(file.run).__call = function() end
    end
    own:write("running", file.name)
    file_began, passed, failed = busted.monotime(), 0, 0
  end)

  on({ "test", "start" }, function(spec)
    own:write("running", title_of(spec))
  end)

  on({ "failure" }, add_failure)
  on({ "error" }, add_failure)

  on({ "test", "end" }, function(spec, _, status)
    if status == "success" then
      passed = passed + 1
      own:add_status("passed")
    elseif status == "pending" then
      own:add_status("pending")
    end
    own:clear_output(title_of(spec))
  end)

  on({ "file", "end" }, function(file)
    if passed + failed > 0 then
      local line = ("%-36s %4d passed %6.1f s"):format(file.name, passed, busted.monotime() - file_began)
      unistd.write(terminal, line .. (failed > 0 and (", %d failed\n"):format(failed) or "\n"))
    end
  end)

  on({ "exit" }, function()
    own:write("running", "")
  end)

  -- busted calls this, and the subscriptions are already made.
  return { subscribe = function() end }
end
