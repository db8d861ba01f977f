-- Offers the task that the settings name as `runaway`, which first reports progress to show that it has begun.
local settings = require("moonq").settings
local run = dofile(settings.script)[settings.name]

return {
  runaway = function(ctx)
    ctx:progress(0)
    return run(ctx)
  end,
  healthy = function()
    return (jit.status())
  end,
}
