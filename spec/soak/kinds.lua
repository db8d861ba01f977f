-- The mix of jobs. A job's number decides its kind, and its kind the one outcome that is right.
--   share      how many of a round's jobs are of this kind
--   task       if it is not the kind's name
--   needs      a feature without which a plain job takes its place
--   outcome    the state, the attempts and the kind of error; `or_else` is the other side of a race
--   is_forced  its code never ends unless it is forced to
--   cancel     when the host cancels it: once it is "stored", or once it is "running"
local function isolated(options)
  options.queue = "isolated"
  return options
end

local kinds = {
  { name = "plain", share = 330, outcome = "done 1" },
  { name = "delayed", share = 20, task = "plain", options = { delay = "700ms" }, outcome = "done 1" },
  { name = "snoozing", share = 5, outcome = "done 1" },
  { name = "flaky", share = 20, options = { retry = { count = 3, min = "20ms" } }, outcome = "done 3" },
  { name = "broken", share = 8, options = { retry = { count = 1, delay = "20ms" } }, outcome = "failed 2 panic" },
  { name = "fatal", share = 4, options = { retry = { count = 1 } }, outcome = "failed 1 fatal" },
  { name = "parent", share = 10, outcome = "done 1" },
  { name = "program", share = 2, outcome = "done 1" },
  { name = "request", share = 2, outcome = "done 1" },
  { name = "oversleeping", share = 2, options = { timeout = "20ms" }, outcome = "failed 1 timeout" },
  { name = "runaway", share = 2, options = { timeout = "20ms" }, outcome = "failed 1 timeout", is_forced = true },
  { name = "hog", share = 1, outcome = "failed 1 memory", is_forced = true },
  { name = "isolated", share = 20, task = "plain", options = isolated({}), outcome = "done 1" },
  { name = "nap", share = 10, options = isolated({}), outcome = "done 1" },
  { name = "quitting", share = 1, options = isolated({}), outcome = "failed 1 crash" },
  { name = "isolated_hog", share = 1, task = "hog", options = isolated({}), outcome = "failed 1 memory",
    is_forced = true },
  { name = "isolated_runaway", share = 1, task = "runaway", options = isolated({ timeout = "20ms" }),
    outcome = "failed 1 timeout", is_forced = true },
  { name = "urgent", share = 10, task = "plain", needs = "priority", outcome = "done 1" },
  { name = "limited", share = 5, task = "plain", needs = "rate", options = { queue = "limited" }, outcome = "done 1" },
  { name = "unique", share = 8, task = "plain", needs = "unique", outcome = "done 1" },
  { name = "keyed", share = 10, task = "plain", needs = "key", outcome = "done 1" },
  { name = "stepping", share = 6, needs = "steps", options = { retry = { count = 1 } }, outcome = "done 2" },
  { name = "dependant", share = 6, needs = "after", outcome = "done 1" },
  { name = "orphan", share = 2, task = "plain", needs = "after", outcome = "failed 0 dependency" },
  { name = "unwanted", share = 8, task = "plain", needs = "cancel", options = { delay = "1h" }, cancel = "stored",
    outcome = "cancelled" },
  { name = "raced", share = 6, task = "plain", needs = "cancel", cancel = "stored", outcome = "cancelled",
    or_else = "done 1" },
  { name = "waiting", share = 2, needs = "cancel", cancel = "running", outcome = "cancelled" },
  { name = "ignoring_cancel", share = 1, needs = "cancel", cancel = "running", outcome = "cancelled",
    is_forced = true },
}

local round, by_name = {}, {}
for _, kind in ipairs(kinds) do
  by_name[kind.name] = kind
  for _ = 1, kind.share do
    round[#round + 1] = kind
  end
end

-- A stride that has no factor in common with the round's length visits all of it, and scatters each kind.
local STRIDE = 313
assert(#round % STRIDE ~= 0)

return {
  by_name = by_name,
  of = function(number)
    return round[number * STRIDE % #round + 1]
  end,
}
