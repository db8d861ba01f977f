-- The records of the jobs that a job has enqueued. They are those of core/child_record.h, but with the id as text.
-- Each item of these lists is one or more records:
--
--   children:PLACE       those from outside steps
--   step_children:PLACE  those from inside
local agenda = require("redis.continuations")
local server = require("redis.shard")

local children = {}

local ITEMS_AT_ONCE = 100

---@param place string
---@param is_in_step boolean?
---@return string
local function list_of(place, is_in_step)
  return (is_in_step and "step_children:" or "children:") .. place
end

---The parent must have a bond.
---@param place string
---@param is_in_step boolean?
---@param records string
function children.append(place, is_in_step, records)
  server.write("RPUSH", list_of(place, is_in_step), records)
end

---A batch that is still being written adds no more of them.
---@param place string
---@param keeps_steps boolean?
function children.forget(place, keeps_steps)
  if keeps_steps then
    server.call("UNLINK", list_of(place, false))
  else
    server.call("UNLINK", list_of(place, false), server.prefix .. list_of(place, true))
  end
  for _, context in ipairs(agenda.stored) do
    if context.parent == place and not (keeps_steps and context.is_in_step) then
      context.is_forgotten = true
      agenda.save(context)
    end
  end
end

---@param place string
---@param first integer An index into both lists, one after the other.
---@return string[] items The next few, or none at the end.
function children.read(place, first)
  local outside = server.call("LLEN", list_of(place, false))
  local name, index = list_of(place, first >= outside), first >= outside and first - outside or first
  return server.call("LRANGE", name, index, index + ITEMS_AT_ONCE - 1)
end

return children
