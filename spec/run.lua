-- Usage: run.lua BUSTED_ARGUMENT...
-- Runs busted in SPEC_PROCESSES child processes (one by default), and prints their failures and a summary. The children
-- keep their output in files (see support/output.lua), so this process can still show it if one of them is killed.
package.path = "./?.lua;./?/init.lua;" .. package.path
local ffi = require("ffi")
local results = require("spec.support.results")
local signal = require("posix.signal")
local unistd = require("posix.unistd")
local wait = require("posix.sys.wait")

ffi.cdef("int prctl(int option, ...);")
local PR_SET_PDEATHSIG = 1

local folder = assert(require("posix.stdlib").mkdtemp((os.getenv("TMPDIR") or "/tmp") .. "/moonq-results-XXXXXX"))

-- The child uses this same LuaJIT. Debian's own busted command would use another Lua.
local function start_busted(number)
  local id = assert(unistd.fork())
  if id == 0 then
    ffi.C.prctl(PR_SET_PDEATHSIG, ffi.cast("unsigned long", signal.SIGKILL))
    unistd.execp(arg[-1], {
      "spec/support/busted.lua",
      "--lpath=./?.lua;./?/init.lua",
      -- The specs in spec/rocketmq need Java, and run only when they are named.
      "--no-recursive",
      "--output=spec/support/output.lua",
      ("--Xoutput=%s,%d"):format(folder, number),
      unpack(arg),
    })
    unistd._exit(127)
  end
  return id
end

-- Returns whether the child succeeded. It fails by itself if a sanitizer finds a leak at exit, for example.
local function await_busted(number, id)
  local _, how, status = assert(wait.wait(id))
  local child = results.open(folder, number)
  local has_succeeded, last_spec = how == "exited" and status == 0, child:read("running")
  if last_spec ~= "" or not has_succeeded and child:count("failed") == 0 then
    local ending = ("busted has ended with %s %d"):format(how == "exited" and "status" or "signal", status)
    child:add_failure(last_spec ~= "" and ending .. " in or after " .. last_spec or ending)
    return false
  end
  child:clear_output("the end of the run")
  return has_succeeded
end

local began, ids = os.time(), {}
for number = 1, tonumber(os.getenv("SPEC_PROCESSES")) or 1 do
  ids[number] = start_busted(number)
end
-- Ctrl-C reaches the children too, and this process stays to say where they were.
signal.signal(signal.SIGINT, signal.SIG_IGN)

local has_passed = true
for number, id in ipairs(ids) do
  has_passed = await_busted(number, id) and has_passed
end

local counts = { passed = 0, failed = 0, pending = 0 }
for number in ipairs(ids) do
  local child = results.open(folder, number)
  io.write(child:read("report"))
  for status, count in pairs(counts) do
    counts[status] = count + child:count(status)
  end
end
require("pl.dir").rmtree(folder)

local pending = counts.pending > 0 and (", %d pending"):format(counts.pending) or ""
print(("\n%d passed, %d failed%s in %d s"):format(counts.passed, counts.failed, pending, os.time() - began))
os.exit(has_passed and counts.failed == 0 and 0 or 1, true)
