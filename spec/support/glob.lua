-- Returns the paths that match a shell pattern, in order. It uses the FFI, for hosts that have no luaposix.
local ffi = require("ffi")

-- A host may have declared these under their own names.
ffi.cdef([[
  struct spec_glob { size_t count; char **paths; char rest[128]; };
  int spec_glob(const char *pattern, int flags, void *on_error, struct spec_glob *found) __asm__("glob");
  void spec_globfree(struct spec_glob *found) __asm__("globfree");
]])

return function(pattern)
  local found, paths = ffi.new("struct spec_glob"), {}
  if ffi.C.spec_glob(pattern, 0, nil, found) == 0 then
    for index = 1, tonumber(found.count) do
      paths[index] = ffi.string(found.paths[index - 1])
    end
    ffi.C.spec_globfree(found)
  end
  return paths
end
