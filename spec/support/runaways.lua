-- Lists the tasks in spec/cases/runaways. It needs nothing but LuaJIT, so any host can load it.
local glob = require("spec.support.glob")

local KINDS = { spin = "timeout", hog = "memory" }

local runaways = {}

-- Returns {script, name, kind} for each task, in order. `kind` is that of the job's error.
function runaways.list()
  local list = {}
  for _, script in ipairs(glob("spec/cases/runaways/*.lua")) do
    local names = {}
    for name in pairs(dofile(script)) do
      names[#names + 1] = name
    end
    table.sort(names)
    for _, name in ipairs(names) do
      local kind = assert(KINDS[name:match("^(%a+)_")], name .. " must begin with spin_ or hog_")
      list[#list + 1] = { script = script, name = name, kind = kind }
    end
  end
  return list
end

return runaways
