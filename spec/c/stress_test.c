/* Seeded producers, cancels, retries and a shutdown, all at once. */
#include "api/api.h"
#include "base/random.h"
#include "config/options.h"
#include "config/resolve.h"
#include "exec/lua/executor.h"
#include "host.h"
#include "relay_store.h"

#include <stdlib.h>

enum { PRODUCER_COUNT = 3, JOBS_EACH = 4000, SEED_COUNT = 6 };

static const char CONFIGURATION[] = "workers: 4\n"
                                    "defaults: {retry: {count: 2, min: 1us, max: 1ms, jitter: true}}\n"
                                    "queues: {small: {capacity: 20, weight: 2}}\n"
                                    "limits: {stop_grace: 0}\n"
                                    "keep: {done: {count: 50}, failed: {count: 50}}\n";

static const char *const ENTRIES[] = {
    "{'task': 'echo'}",
    "{'task': 'echo', 'payload': {'n': [1, 2]}, 'priority': 3}",
    "{'task': 'echo', 'queue': 'small', 'tag': 'doomed'}",
    "{'task': 'echo', 'delay': '2ms', 'tag': 'doomed'}",
    "{'task': 'flaky', 'queue': 'small'}",
    "{'task': 'fail', 'on_failure': 'echo'}",
    "{'task': 'spawn', 'tag': 'doomed'}",
    "{'task': 'nap', 'payload': '200us', 'timeout': '200us'}",
    "{'task': 'snooze', 'payload': '1ms', 'deadline': '3ms'}",
};

struct producer {
    moonq_runtime *runtime;
    pthread_t thread;
    uint64_t random;
    int shuts_down_at;
    bool accepted[JOBS_EACH];
    _Atomic int reports[JOBS_EACH];
};

static void count_report(void *reports, const moonq_job *job) {
    CHECK(moonq_job_finished_at(job) > 0);
    (*(_Atomic int *)reports)++;
}

static void drop_entry(void *user, moonq_level level, const char *entry) {
    (void)user;
    (void)level;
    CHECK(!strstr(entry, "stuck"));
}

/* Returns the number of jobs that have finished. */
static uint64_t check_balance(moonq_runtime *runtime) {
    moonq_stats *stats;
    CHECK_OK(moonq_read_stats(runtime, &stats, &failure));
    uint64_t finished = moonq_stats_count(stats, MOONQ_COUNT_SUCCEEDED) + moonq_stats_count(stats, MOONQ_COUNT_FAILED) +
                        moonq_stats_count(stats, MOONQ_COUNT_CANCELLED);
    CHECK_EQUAL(moonq_stats_count(stats, MOONQ_COUNT_SUBMITTED),
                finished + moonq_stats_count(stats, MOONQ_COUNT_UNFINISHED));
    CHECK(moonq_stats_count(stats, MOONQ_COUNT_BUSY) <= 4);
    moonq_stats_free(stats);
    return finished;
}

static void meddle(struct producer *producer, const moonq_future *future) {
    char id[MOONQ_ID_SIZE];
    uint64_t dice = random_next(&producer->random) % 400;
    moonq_future_id(future, id);
    if (dice < 40) {
        moonq_cancel(producer->runtime, id, NULL);
    } else if (dice < 44) {
        check_balance(producer->runtime);
    } else if (dice < 48) {
        CHECK_OK(moonq_poll(producer->runtime, MOONQ_FOREVER, NULL, &failure));
    } else if (dice == 48) {
        moonq_cancel_matching(producer->runtime, &(moonq_filter){.tag = "doomed"}, NULL, NULL);
    } else if (dice == 49) {
        moonq_retry_matching(producer->runtime, NULL, NULL, NULL);
    } else if (dice < 54) {
        CHECK_OK((dice == 50 ? moonq_pause : moonq_resume)(producer->runtime, "small", &failure));
    }
}

static void *produce(void *argument) {
    struct producer *producer = argument;
    moonq_request *request = moonq_request_new();
    for (int i = 0; i < JOBS_EACH; i++) {
        moonq_future *future;
        host_read_entry(request, ENTRIES[random_next(&producer->random) % (sizeof ENTRIES / sizeof *ENTRIES)]);
        moonq_code code = moonq_submit(producer->runtime, request, count_report, &producer->reports[i], &future, NULL);
        CHECK(code == MOONQ_OK || code == MOONQ_FULL || code == MOONQ_CLOSED);
        producer->accepted[i] = code == MOONQ_OK;
        meddle(producer, future);
        moonq_future_release(future);
        if (i == producer->shuts_down_at) {
            CHECK_OK(moonq_shutdown(producer->runtime, MILLISECONDS((int64_t)(producer->random % 3) * 20), &failure));
        }
    }
    moonq_request_free(request);
    return NULL;
}

static void stress(moonq_runtime *runtime, uint64_t seed) {
    struct producer *producers = calloc(PRODUCER_COUNT, sizeof *producers);
    _Atomic int observed = 0;
    CHECK(producers);
    CHECK_OK(moonq_on_finish(runtime, count_report, &observed, &failure));
    for (size_t i = 0; i < PRODUCER_COUNT; i++) {
        producers[i].runtime = runtime;
        producers[i].random = random_next(&seed);
        producers[i].shuts_down_at = JOBS_EACH / 2 + (int)(random_next(&seed) % (JOBS_EACH / 2));
        CHECK(pthread_create(&producers[i].thread, NULL, produce, &producers[i]) == 0);
    }
    for (size_t i = 0; i < PRODUCER_COUNT; i++) {
        pthread_join(producers[i].thread, NULL);
    }
    CHECK_OK(moonq_drain(runtime, NULL, PATIENCE, &failure));
    uint64_t finished = check_balance(runtime);
    CHECK_OK(moonq_close(runtime, 0, &failure));
    CHECK_EQUAL(finished, observed);
    uint64_t accepted = 0;
    for (size_t i = 0; i < (size_t)PRODUCER_COUNT * JOBS_EACH; i++) {
        accepted += producers[i / JOBS_EACH].accepted[i % JOBS_EACH];
        CHECK_EQUAL(producers[i / JOBS_EACH].accepted[i % JOBS_EACH], producers[i / JOBS_EACH].reports[i % JOBS_EACH]);
    }
    /* One producer may reach the shutdown alone, half way through its jobs, and find the small queue full throughout.
     */
    CHECK(accepted > JOBS_EACH / 3);
    CHECK(finished >= accepted);
    free(producers);
    moonq_free(runtime);
}

static moonq_config *stress_config(void) {
    moonq_config *config = host_config(CONFIGURATION);
    moonq_config_set_logger(config, drop_entry, NULL);
    return config;
}

TEST(accounts_for_every_job_and_reports_each_once_under_stress) {
    for (uint64_t seed = 1; seed <= SEED_COUNT; seed++) {
        stress(host_open(stress_config()), seed);
    }
}

static moonq_code no_listener(const struct settings *settings, int *listener, moonq_error *error) {
    (void)settings;
    (void)error;
    *listener = -1;
    return MOONQ_OK;
}

TEST(does_the_same_on_a_store_that_completes_on_another_thread) {
    static const struct engine_parts PARTS = {
        config_resolve, options_from_lua, relay_store_open, no_listener, {&LUA_EXECUTOR}};
    moonq_config *config = stress_config();
    moonq_runtime *runtime = calloc(1, sizeof *runtime);
    CHECK(runtime);
    CHECK_OK(engine_open(config, &PARTS, &runtime->engine, &failure));
    moonq_config_free(config);
    stress(runtime, 0);
}
