-- Starts a program with posix_spawn. A fork would copy the page tables of the spec's process, which a sanitizer makes
-- large enough to cost more than most programs do.
local ffi = require("ffi")
local signal = require("posix.signal")
local stdlib = require("posix.stdlib")

ffi.cdef([[
  int posix_spawn_file_actions_init(void *actions);
  int posix_spawn_file_actions_destroy(void *actions);
  int posix_spawn_file_actions_adddup2(void *actions, int from, int to);
  int posix_spawn_file_actions_addclosefrom_np(void *actions, int first);
  int posix_spawn_file_actions_addchdir_np(void *actions, const char *folder);
  int posix_spawnattr_init(void *attributes);
  int posix_spawnattr_setflags(void *attributes, short flags);
  int posix_spawnattr_setsigdefault(void *attributes, const void *signals);
  int sigaddset(void *signals, int number);
  int posix_spawnp(int *id, const char *program, const void *actions, const void *attributes, const char **arguments,
                   const char **environment);
]])
local POSIX_SPAWN_SETSIGDEF = 4

-- Zeroed memory with room for any of the C library's structs above.
local function new_struct()
  return ffi.new("uint64_t[64]")
end

-- Whatever runs the specs may have been told to ignore these signals.
local attributes, signals = new_struct(), new_struct()
for _, name in ipairs({ "SIGHUP", "SIGINT", "SIGQUIT" }) do
  assert(ffi.C.sigaddset(signals, signal[name]) == 0)
end
assert(ffi.C.posix_spawnattr_init(attributes) == 0)
assert(ffi.C.posix_spawnattr_setsigdefault(attributes, signals) == 0)
assert(ffi.C.posix_spawnattr_setflags(attributes, POSIX_SPAWN_SETSIGDEF) == 0)

-- The array ends with NULL. It points into the list's strings, so the list must outlast it.
local function array_of(list)
  local array = ffi.new("const char *[?]", #list + 1)
  for index, text in ipairs(list) do
    array[index - 1] = text
  end
  return array
end

local function environment_with(changes)
  local variables, list = stdlib.getenv(), {}
  variables.MOONQ_CONFIG = nil
  for name, value in pairs(require("pl.tablex").update(variables, changes)) do
    list[#list + 1] = name .. "=" .. value
  end
  return list
end

-- `streams` has the descriptors of the program's input, output and errors, and it inherits no others. Returns its id.
return function(command, folder, env, streams)
  local actions, id = new_struct(), ffi.new("int[1]")
  assert(ffi.C.posix_spawn_file_actions_init(actions) == 0)
  for index, descriptor in ipairs(streams) do
    assert(ffi.C.posix_spawn_file_actions_adddup2(actions, descriptor, index - 1) == 0)
  end
  assert(ffi.C.posix_spawn_file_actions_addclosefrom_np(actions, #streams) == 0)
  assert(ffi.C.posix_spawn_file_actions_addchdir_np(actions, folder) == 0)
  local lists = { arguments = require("pl.tablex").imap(tostring, command), environment = environment_with(env) }
  local code =
    ffi.C.posix_spawnp(id, command[1], actions, attributes, array_of(lists.arguments), array_of(lists.environment))
  ffi.C.posix_spawn_file_actions_destroy(actions)
  assert(code == 0, ("cannot start %s: error %d"):format(lists.arguments[1], code))
  return id[0]
end
