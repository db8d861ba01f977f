-- Single calls of the pattern functions that would take minutes or more, and loops around calls that take long.
local tasks = {}

local MEGABYTE = 2 ^ 20

function tasks.spin_find_backtracking()
  return ("a"):rep(40):find(("a*"):rep(20) .. "b")
end

function tasks.spin_gsub_backtracking()
  return ("a"):rep(40):gsub(("a*"):rep(20) .. "b", "")
end

function tasks.spin_match_optional_items()
  return string.match(("a"):rep(60), ("a?"):rep(60) .. "b")
end

function tasks.spin_gmatch_lazy_items()
  for _ in ("a"):rep(60):gmatch(("(.-)"):rep(30) .. "b") do end
end

function tasks.spin_pattern_behind_pcall()
  while true do pcall(string.find, ("a"):rep(60), ("a*"):rep(30) .. "b") end
end

function tasks.spin_trim_of_inner_spaces()
  return ("x" .. (" "):rep(200 * 1024) .. "x"):match("^%s*(.-)%s*$")
end

function tasks.spin_match_long_subject()
  return ("a"):rep(MEGABYTE):match("%a+%d")
end

function tasks.spin_match_long_pattern()
  return ("a"):rep(MEGABYTE):match(("a"):rep(MEGABYTE / 2) .. "b")
end

function tasks.spin_match_long_set()
  return ("a"):rep(MEGABYTE):match("[" .. ("b"):rep(MEGABYTE) .. "]")
end

function tasks.spin_match_long_frontier()
  return ("a"):rep(MEGABYTE):match("%f[" .. ("b"):rep(MEGABYTE) .. "]")
end

function tasks.spin_match_unbalanced()
  return ("("):rep(MEGABYTE):match("%b()")
end

function tasks.spin_match_back_reference()
  return ("a"):rep(MEGABYTE):match("(.*)%1b")
end

function tasks.spin_find_long_text()
  return ("a"):rep(3 * MEGABYTE):find(("a"):rep(MEGABYTE) .. "b", 1, true)
end

function tasks.spin_find_long_pattern_without_specials()
  return ("a"):rep(3 * MEGABYTE):find(("a"):rep(MEGABYTE) .. "b")
end

-- The slowest search that is left to LuaJIT's compiled code.
function tasks.spin_find_short_text()
  local subject, text = ("a"):rep(2 ^ 14), ("a"):rep(127) .. "b"
  local init = 1
  while not subject:find(text, init, true) do init = 3 - init end
end

function tasks.spin_gsub_long_replacement()
  return ("a"):rep(MEGABYTE):gsub("(b?)", ("%1"):rep(MEGABYTE / 2))
end

function tasks.spin_gsub_c_function()
  local subject = ("a"):rep(MEGABYTE)
  while true do subject:gsub(".", string.upper) end
end

function tasks.spin_gsub_table()
  local subject = ("a"):rep(MEGABYTE)
  while true do subject:gsub(".", { a = "" }) end
end

function tasks.spin_gsub_nested()
  return ("a"):gsub(".", function() return ("a"):gsub(".", tasks.spin_find_backtracking) end)
end

function tasks.hog_gsub_result()
  return #("a"):rep(MEGABYTE):gsub(".", ("b"):rep(1024))
end

return tasks
