-- Which function serves each operation, and each kind of stored step.
local dispatch = {}

dispatch.OPERATIONS = {
  read_inputs = "steps.read_inputs",
  read_children = "steps.read_children",
  read_step = "steps.read_step",
  write_step = "steps.write_step",
  record_children = "steps.record_children",
  receive_failure_job = "failure_jobs.receive",
  list_failure_jobs = "failure_jobs.list",
  complete_failure_jobs = "failure_jobs.repay",
  stage_chunk = "staging.add",
  sync = "sync.make",
  await_continuation = "continuations.await",
  list_page = "list_page.read_page",
  enqueue = "enqueue.put",
  stats = "stats.tally",
  register_schedule = "schedules.enrol",
  set_paused = "commands.pause",
  command = "commands.carry_out",
  list = "stats.list",
  count_unfinished = "stats.count_unfinished",
  list_queues = "stats.directory",
  close_process = "processes.depart",
  rewatch = "watchers.watch_all_again",
}

-- The kinds are stored in Redis, so they never change, whatever the functions are called.
dispatch.KINDS = {
  ["batches.begin"] = "enqueue.begin",
  ["batches.vet"] = "enqueue.vet",
  ["batches.write"] = "enqueue.write",
  ["ties.take_stock"] = "unblock.take_stock",
  ["ties.unblock"] = "unblock.unblock",
  ["ties.tell_dependant"] = "unblock.tell_dependant",
  ["orders.erase"] = "commands.erase",
  ["ready.sweep"] = "ready.sweep",
  ["migration.weigh"] = "migration.weigh",
  -- Only format 1 has these.
  ["ties.release"] = "migration.release",
  ["outcomes.post"] = "migration.post",
  ["holdings.recover"] = "migration.recover",
}

---@param target string "MODULE.FUNCTION"
---@param argument any
---@return any, any
function dispatch.call(target, argument)
  local module, name = target:match("(.*)%.(.*)")
  return require("redis." .. module)[name](argument)
end

return dispatch
