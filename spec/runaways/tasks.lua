-- Offers the task that the settings name as `runaway`, and a healthy one that waits for the host.
-- Each first reports progress, to show that it has begun.
local settings = require("moonq").settings
local run = dofile(settings.script)[settings.name]

return {
  runaway = function(ctx)
    ctx:progress(0)
    return run(ctx)
  end,
  healthy = function(ctx)
    collectgarbage()
    ctx:progress(0)
    while not ctx:shared("release") do
      ctx:sleep("5ms")
    end
    return (jit.status())
  end,
}
