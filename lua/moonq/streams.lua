-- Wraps the functions that use a file, so that a forced stop can end them. runtime/exec/lua/stdlib/streams.h says why.
-- Each wrapper ends in a tail call, so that an error names the script's line.

---@type fun(kind: "read"|"other"|"lines"|"open_lines", original: function, file_source?: file*|function): function
local guard = ...

-- A script may replace any global, and moonq must go on working.
local load, next, rawset, type = load, next, rawset, type
local file_type, open, output, stdin = io.type, io.open, io.output, io.stdin
local methods = getmetatable(stdin).__index
local close, write, write_output, original_loadfile = methods.close, methods.write, io.write, loadfile

local read, flush = guard("read", methods.read), guard("other", methods.flush)
local input_lines, named_lines = guard("lines", io.lines), guard("open_lines", methods.lines, open)
methods.read, methods.flush = read, flush
methods.lines = guard("lines", methods.lines)
methods.seek = guard("other", methods.seek)
methods.setvbuf = guard("other", methods.setvbuf)
rawset(io, "read", guard("read", io.read, io.input))
rawset(io, "flush", guard("other", io.flush, output))
rawset(debug, "debug", guard("read", debug.debug, stdin))

rawset(io, "lines", function(...)
  if ... == nil then
    return input_lines(...)
  end
  return named_lines(...)
end)

-- LuaJIT compiles writes, so only those to a stream that workers share go through C.
local IS_SHARED = { [stdin] = true, [io.stdout] = true, [io.stderr] = true }
local write_shared, write_shared_output = guard("other", write), guard("other", write_output, output)
---@type table<any, true?>
local written = setmetatable({}, { __mode = "k" })
---@type file*? The default output, or nil if it may have changed.
local known_output

function methods.write(...)
  local file = ...
  if type(file) == "userdata" then
    written[file] = true
  end
  if IS_SHARED[file] then
    return write_shared(...)
  end
  return write(...)
end

rawset(io, "output", function(...)
  known_output = nil
  return output(...)
end)

rawset(io, "write", function(...)
  known_output = known_output or output()
  written[known_output] = true
  if IS_SHARED[known_output] then
    return write_shared_output(...)
  end
  return write_output(...)
end)

rawset(_G, "loadfile", function(path, mode, environment)
  if path ~= nil and type(path) ~= "string" or mode ~= nil and type(mode) ~= "string" then
    return original_loadfile(path, mode, environment)
  end
  ---@type file*?, string?
  local file, failure = stdin, nil
  if path then
    file, failure = open(path, "rb")
  end
  if not file then
    return nil, "cannot open " .. failure
  end
  local chunk, problem = load(function()
    local piece, reason = read(file, 8192)
    failure = failure or reason
    return piece
  end, path and "@" .. path or "=stdin", mode, environment)
  if path then
    close(file)
  end
  if failure then
    return nil, "cannot read " .. (path or "stdin") .. ": " .. failure
  elseif not chunk then
    return nil, problem
  end
  return chunk
end)

-- fflush(NULL) would also wait for the files of other workers.
return function()
  -- A finalizer may add a file meanwhile, which a `for` loop would not survive.
  local file = next(written)
  while file do
    written[file] = nil
    if file_type(file) == "file" then
      flush(file)
    end
    file = next(written)
  end
end
