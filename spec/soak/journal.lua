-- The file to which every process of a soak appends what it has done, a line of words at a time. audit.lua reads it in
-- another process, so that the audit takes no memory in a process that is measured.
local journal = {}

-- One short write in append mode, so lines neither mix nor are cut by a kill.
function journal.note(...)
  local file = assert(io.open(os.getenv("SOAK_FOLDER") .. "/journal", "a"))
  assert(file:write(table.concat({ ... }, " ") .. "\n"))
  assert(file:close())
end

-- Returns a function that gives an iterator over the whole lines that the file has gained.
function journal.follow(path)
  local file, unfinished = assert(io.open(path, "a+")), ""
  return function()
    local text = unfinished .. file:read("*a")
    local whole = text:match("^.*\n") or ""
    unfinished = text:sub(#whole + 1)
    return whole:gmatch("([^\n]*)\n")
  end
end

return journal
