-- Makes a busted spec of each C test in spec/c.
local busted = require("busted")
local conformance = require("spec.support.conformance")
local process = require("spec.support.process")
local redis = require("spec.support.redis")

-- These get the tag #full, which `make check` leaves out.
local SLOW = {
  agrees_with_a_model_on_random_runs = true,
  counts_what_it_drops_while_the_logger_is_blocked = true,
  delivers_no_job_before_it_is_due = true,
  delivers_to_no_one_else_while_a_claim_is_renewed = true,
  remembers_the_keys_of_a_long_array_whose_entries_join_other_jobs = true,
  renews_claims_during_a_long_batch_which_does_not_time_out = true,
  stops_only_the_job_whose_claim_a_store_fails_to_extend = true,
}

local c_tests = {}

-- For the body of a describe block: adds the tests of the files that are directly in this folder.
function c_tests.add(folder)
  local server, cluster
  redis.share(busted.lazy_setup, busted.lazy_teardown, function()
    server, cluster = redis.start(), redis.start_cluster()
  end)
  busted.after_each(process.clean_up)

  for file, name in conformance.LISTING:gmatch(folder .. "/([^/%s]+)_test%.c (%S+)") do
    busted.it(file .. ": " .. name:gsub("_", " ") .. (SLOW[name] and " #full" or ""), function()
      local env = { SCRATCH = process.folder(), REDIS_URL = server.url, CLUSTER_URL = cluster.url }
      env.STORE_LIBRARY, env.STORE_URL = process.build .. "/examples/spool.so", "spool:" .. process.folder()
      env.MODEL_SEEDS = os.getenv("MODEL_SEEDS") or os.getenv("SANITIZED") and "2" or nil
      conformance.run(name, env)
    end)
  end
end

return c_tests
