-- The files in which one busted process leaves its results for spec/run.lua:
--   output    what the process, and the programs that inherit its streams, have written since the last spec ended
--   running   the name of the spec or file that began last; empty once busted has finished
--   statuses  a line for each spec: passed, failed or pending
--   report    the text to print at the end of the run
local MAX_OUTPUT_BYTES = 64 * 1024

local results = {}

local Results = {}
Results.__index = Results

function results.open(folder, process_number)
  return setmetatable({ prefix = ("%s/%s."):format(folder, process_number) }, Results)
end

function results.has_sanitizer_report(text)
  return text:find("Sanitizer", 1, true) ~= nil or text:find("runtime error:", 1, true) ~= nil
end

-- Formats the last `max_bytes` of the text under a heading. A sanitizer's report is never cut, and no text gives "".
function results.section(heading, text, max_bytes)
  if #text > max_bytes and not results.has_sanitizer_report(text) then
    text = ("(%d earlier bytes are left out)\n%s"):format(#text - max_bytes, text:sub(-max_bytes))
  end
  return text == "" and "" or ("--- %s\n%s%s"):format(heading, text, text:sub(-1) == "\n" and "" or "\n")
end

function Results:path(name)
  return self.prefix .. name
end

function Results:read(name)
  local file = io.open(self:path(name), "rb")
  if not file then
    return ""
  end
  local text = file:read("*a")
  file:close()
  return text
end

function Results:write(name, text, mode)
  local file = assert(io.open(self:path(name), mode or "wb"))
  assert(file:write(text))
  assert(file:close())
end

function Results:add_status(status)
  self:write("statuses", status .. "\n", "ab")
end

function Results:count(status)
  return select(2, self:read("statuses"):gsub(status, ""))
end

function Results:take_output()
  io.stdout:flush()
  local text = self:read("output")
  self:write("output", "")
  return text
end

-- Reports a failure together with the output that led up to it.
function Results:add_failure(title, details)
  local output = results.section("output of the spec's process", self:take_output(), MAX_OUTPUT_BYTES)
  self:write("report", ("\n=== FAILED: %s\n%s%s"):format(title, details or "", output), "ab")
  self:add_status("failed")
end

-- Drops the output of what has passed, unless a sanitizer has written to it.
function Results:clear_output(title)
  local text = self:take_output()
  if results.has_sanitizer_report(text) then
    self:write("report", ("\n=== A sanitizer has reported during %s\n%s"):format(title, text), "ab")
  end
end

return results
