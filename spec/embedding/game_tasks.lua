-- For a corridor whose exit is east of the hero. No monster's job ever ends by itself, and the hero gets its path only
-- once one of them is running.
local moonq = require("moonq")

local EXIT, MONSTER = ("XM"):byte(1, 2)

return {
  find_path = function(ctx, route)
    local map = ctx:shared(ctx.tag)
    if map[route.to] == EXIT then
      return os.remove("running") and ("E"):rep(route.to - route.from) or moonq.snooze("1ms")
    end
    if route.from > 1 + route.stride then
      return moonq.snooze("1h")
    end
    assert(io.open("running", "w")):close()
    while map[route.from] == MONSTER do
    end
  end,
}
