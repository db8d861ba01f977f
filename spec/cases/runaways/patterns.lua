-- Single calls of the pattern functions that would take seconds or far more, and loops around calls that take long.
local tasks = {}

local LONG = 2 ^ 17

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
  return ("a"):rep(LONG):match("%a+%d")
end

function tasks.spin_match_long_pattern()
  return ("a"):rep(LONG):match(("a"):rep(LONG / 2) .. "b")
end

function tasks.spin_match_long_set()
  return ("a"):rep(LONG):match("[" .. ("b"):rep(LONG) .. "]")
end

function tasks.spin_match_long_frontier()
  return ("a"):rep(LONG):match("%f[" .. ("b"):rep(LONG) .. "]")
end

function tasks.spin_match_unbalanced()
  return ("("):rep(LONG):match("%b()")
end

function tasks.spin_match_back_reference()
  return ("a"):rep(LONG):match("(.*)%1b")
end

function tasks.spin_find_long_text()
  while not ("a"):rep(3 * LONG):find(("a"):rep(LONG) .. "b", 1, true) do end
end

function tasks.spin_find_long_pattern_without_specials()
  while not ("a"):rep(3 * LONG):find(("a"):rep(LONG) .. "b") do end
end

-- Never leaves compiled code.
function tasks.spin_find_short_text()
  local subject, text = ("a"):rep(1200), ("a"):rep(255) .. "b"
  local init = 1
  while not subject:find(text, init, true) do init = 3 - init end
end

function tasks.spin_find_short_text_in_long_subject()
  local subject, text = ("b"):rep(8192) .. ("a"):rep(1200), ("a"):rep(255) .. "b"
  local init = 1
  while not subject:find(text, init, true) do init = 3 - init end
end

-- The loop is compiled for short strings, and then gets long ones.
function tasks.spin_find_long_text_in_compiled_loop()
  local subjects, texts = { "a", ("a"):rep(3 * LONG) }, { "b", ("a"):rep(LONG) .. "b" }
  for turn = 1, math.huge do
    local index = math.min(1 + math.floor(turn / 300), 2)
    if subjects[index]:find(texts[index], 1, true) then return end
  end
end

function tasks.spin_gsub_long_replacement()
  return ("a"):rep(LONG):gsub("(b?)", ("%1"):rep(LONG / 2))
end

function tasks.spin_gsub_c_function()
  local subject = ("a"):rep(LONG)
  while true do subject:gsub(".", string.upper) end
end

function tasks.spin_gsub_table()
  local subject = ("a"):rep(LONG)
  while true do subject:gsub(".", { a = "" }) end
end

function tasks.spin_gsub_nested()
  return ("a"):gsub(".", function() return ("a"):gsub(".", tasks.spin_find_backtracking) end)
end

function tasks.hog_gsub_result()
  return #("a"):rep(2 ^ 16):gsub(".", ("b"):rep(1024))
end

return tasks
