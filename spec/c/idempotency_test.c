/* Idempotency keys on every store. In a race, each request is given its key before any is enqueued, so none can have
 * seen another's job, and only the store can tell them apart. */
#include "host.h"
#include "moonq_monitor.h"

#include <stdio.h>
#include <stdlib.h>

enum { LONGEST_ARRAY = 600 };

struct clients {
    moonq_runtime *one;
    moonq_runtime *other; /* the same, on a store that cannot be shared */
};

typedef void (*race)(struct clients clients);

static moonq_request *keyed(moonq_runtime *runtime, const char *key, const char *entry) {
    moonq_request *request = moonq_request_new();
    host_read_entry(request, entry);
    CHECK_OK(moonq_request_set_idempotency_key(request, runtime, key, SECONDS(3600), &failure));
    return request;
}

static uint64_t count_submitted(moonq_runtime *runtime) {
    moonq_stats *stats;
    CHECK_OK(moonq_read_stats(runtime, &stats, &failure));
    uint64_t count = moonq_stats_count(stats, MOONQ_COUNT_SUBMITTED);
    moonq_stats_free(stats);
    return count;
}

static void run_on_shared_store(race run, const char *url, const char *more) {
    char yaml[1024];
    snprintf(yaml, sizeof yaml, "{workers: 0, keep: {done: {count: 0}}, store: {url: '%s'%s}}", url, more);
    check_note("%s", yaml);
    struct clients clients = {host_open_with_test_clock(yaml), host_open_with_test_clock(yaml)};
    run(clients);
    moonq_free(clients.one);
    moonq_free(clients.other);
}

static void run_on_every_store(race run, const char *name) {
    moonq_runtime *runtime = host_open_with_test_clock("{workers: 0, keep: {done: {count: 0}}}");
    run((struct clients){runtime, runtime});
    moonq_free(runtime);
    char text[512];
    snprintf(text, sizeof text, "sqlite:%s/jobs.db", getenv("SCRATCH"));
    run_on_shared_store(run, text, "");
    snprintf(text, sizeof text, ", prefix: idempotency-%s", name);
    run_on_shared_store(run, getenv("REDIS_URL"), text);
    run_on_shared_store(run, getenv("CLUSTER_URL"), text);
}

static void race_single_jobs(struct clients clients) {
    static const struct {
        const char *first;
        const char *second;
        moonq_code expected;
    } PAIRS[] = {
        {"{'task': 'echo', 'payload': 1}", "{'task': 'echo', 'payload': 2}", MOONQ_CONFLICT},
        {"{'task': 'echo'}", "{'task': 'fail'}", MOONQ_CONFLICT},
        {"{'task': 'echo', 'unique': 'u'}", "{'task': 'echo', 'unique': 'u', 'payload': 2}", MOONQ_CONFLICT},
        {"{'task': 'echo', 'payload': {'a': 1, 'b': 2}}", "{'task': 'echo', 'payload': {'b': 2, 'a': 1}}", MOONQ_OK},
    };
    for (size_t i = 0; i < sizeof PAIRS / sizeof *PAIRS; i++) {
        moonq_request *first = keyed(clients.one, PAIRS[i].first, PAIRS[i].first);
        moonq_request *second = keyed(clients.other, PAIRS[i].first, PAIRS[i].second);
        CHECK_OK(moonq_enqueue(clients.one, first, NULL, &failure));
        CHECK_EQUAL(PAIRS[i].expected, moonq_enqueue(clients.other, second, NULL, &failure));
        moonq_future *future = NULL;
        moonq_code code = moonq_submit(clients.other, second, NULL, NULL, &future, &failure);
        CHECK_EQUAL(PAIRS[i].expected, code ? code : moonq_future_wait_stored(future, &failure));
        CHECK_OK(moonq_enqueue(clients.other, first, NULL, &failure));
        CHECK_EQUAL(i + 1, count_submitted(clients.one));
        moonq_future_release(future);
        moonq_request_free(first);
        moonq_request_free(second);
    }
}

TEST(takes_one_of_two_racing_jobs_unless_they_are_equal) {
    run_on_every_store(race_single_jobs, "single");
}

static void race_arrays(struct clients clients) {
    moonq_request *winner = keyed(clients.one, "last", "{'task': 'echo', 'payload': 1}");
    moonq_request *losers[LONGEST_ARRAY];
    for (size_t i = 0; i < LONGEST_ARRAY; i++) {
        char key[16];
        snprintf(key, sizeof key, "%zu", i);
        losers[i] = keyed(clients.other, i + 1 < LONGEST_ARRAY ? key : "last", "{'task': 'echo', 'payload': 2}");
    }
    const moonq_request *const twins[] = {winner, losers[LONGEST_ARRAY - 1]};
    CHECK_EQUAL(MOONQ_CONFLICT, moonq_enqueue_many(clients.one, twins, 2, NULL, &failure));
    CHECK_OK(moonq_enqueue(clients.one, winner, NULL, &failure));
    /* Redis takes a short array in one call, and a long one in chunks. */
    for (size_t count = 2; count <= LONGEST_ARRAY; count += LONGEST_ARRAY - 2) {
        const moonq_request *const *tail = (const moonq_request *const *)losers + LONGEST_ARRAY - count;
        CHECK_EQUAL(MOONQ_CONFLICT, moonq_enqueue_many(clients.other, tail, count, NULL, &failure));
    }
    CHECK_EQUAL(1, count_submitted(clients.one));
    for (size_t i = 0; i < LONGEST_ARRAY; i++) {
        moonq_request_free(losers[i]);
    }
    moonq_request_free(winner);
}

TEST(stores_no_job_of_an_array_that_has_lost_a_race) {
    run_on_every_store(race_arrays, "arrays");
}

static void race_with_a_dropped_job(struct clients clients) {
    moonq_request *first = keyed(clients.one, "k", "{'task': 'echo', 'payload': 1}");
    moonq_request *second = keyed(clients.other, "k", "{'task': 'echo', 'payload': 2}");
    CHECK_OK(moonq_enqueue(clients.one, first, NULL, &failure));
    CHECK_OK(moonq_resize(clients.one, 1, &failure));
    CHECK_OK(moonq_drain(clients.one, NULL, PATIENCE, &failure));
    CHECK_EQUAL(MOONQ_CONFLICT, moonq_enqueue(clients.other, second, NULL, &failure));
    CHECK_TEXT("the idempotency key has been used for another task or payload", failure.message);
    moonq_request_free(first);
    moonq_request_free(second);
}

TEST(refuses_the_loser_of_a_race_after_keep_has_dropped_the_winner) {
    run_on_every_store(race_with_a_dropped_job, "dropped");
}

/* The worker is gone again before the clock moves, so that no lease can run out. */
static void run_all_jobs(moonq_runtime *runtime) {
    CHECK_OK(moonq_resize(runtime, 1, &failure));
    CHECK_OK(moonq_drain(runtime, NULL, PATIENCE, &failure));
    CHECK_OK(moonq_resize(runtime, 0, &failure));
}

static void check_repeat(moonq_runtime *runtime, const moonq_request *request, const char *expected_id) {
    char id[MOONQ_ID_SIZE];
    uint64_t submitted = count_submitted(runtime);
    CHECK_OK(moonq_enqueue(runtime, request, id, &failure));
    CHECK_TEXT(expected_id, id);
    CHECK_EQUAL(submitted, count_submitted(runtime));
}

static void check_outcome_is_gone(moonq_runtime *runtime, const moonq_request *request, const char *expected_id) {
    char id[MOONQ_ID_SIZE];
    moonq_future *future;
    const moonq_job *job;
    CHECK_OK(moonq_submit(runtime, request, NULL, NULL, &future, &failure));
    CHECK_EQUAL(MOONQ_NOT_FOUND, moonq_future_wait(future, PATIENCE, &job, &failure));
    CHECK_TEXT("the job has ended, and its record is not kept", failure.message);
    moonq_future_id(future, id);
    CHECK_TEXT(expected_id, id);
    moonq_future_release(future);
}

static void outlast_jobs(struct clients clients) {
    moonq_runtime *runtime = clients.one;
    moonq_request *holder = moonq_request_new();
    host_read_entry(holder, "{'task': 'echo', 'unique': 'held'}");
    CHECK_OK(moonq_enqueue(runtime, holder, NULL, &failure));
    moonq_request *requests[] = {
        keyed(runtime, "plain", "{'task': 'echo'}"),
        keyed(runtime, "own", "{'task': 'echo', 'unique': 'own'}"),
        keyed(runtime, "joins keyed", "{'task': 'echo', 'unique': 'own', 'payload': 1}"),
        keyed(runtime, "joins", "{'task': 'echo', 'unique': 'held', 'replace': true}"),
    };
    enum { COUNT = sizeof requests / sizeof(moonq_request *) };
    char ids[COUNT][MOONQ_ID_SIZE];
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_OK(moonq_enqueue(runtime, requests[i], ids[i], &failure));
    }
    CHECK_OK(moonq_advance(runtime, SECONDS(10000), &failure));
    for (size_t i = 0; i < COUNT; i++) {
        check_repeat(runtime, requests[i], ids[i]);
    }
    run_all_jobs(runtime);
    CHECK_OK(moonq_advance(runtime, SECONDS(3599), &failure));
    for (size_t i = 0; i < COUNT; i++) {
        check_repeat(runtime, requests[i], ids[i]);
        check_outcome_is_gone(runtime, requests[i], ids[i]);
    }
    CHECK_EQUAL(MOONQ_CONFLICT, moonq_request_set_idempotency_key(holder, runtime, "joins keyed", 0, &failure));
    CHECK_OK(moonq_advance(runtime, SECONDS(2), &failure));
    for (size_t i = COUNT; i-- > 0;) {
        CHECK_OK(moonq_enqueue(runtime, requests[i], NULL, &failure));
        moonq_request_free(requests[i]);
    }
    CHECK_EQUAL(6, count_submitted(runtime));
    moonq_request_free(holder);
}

TEST(remembers_a_key_until_its_time_after_the_end_of_the_job_that_answered_it) {
    run_on_every_store(outlast_jobs, "lasting");
}

/* Of each four entries, one is plain, one joins a stored job, and two share a unique key. */
static moonq_request *entry_of_array(moonq_runtime *runtime, size_t index) {
    char key[32];
    char entry[128] = "{'task': 'echo'}";
    snprintf(key, sizeof key, "%zu", index);
    if (index % 4 != 0) {
        snprintf(entry, sizeof entry, "{'task': 'echo', 'unique': 'u%zu', 'replace': %s}",
                 index % 4 == 1 ? 0 : index / 4, index % 8 == 5 ? "true" : "false");
    }
    return keyed(runtime, key, entry);
}

static void repeat_long_array(struct clients clients) {
    enum { COUNT = 2000 };
    static char ids[2][COUNT][MOONQ_ID_SIZE];
    moonq_request *holder = moonq_request_new();
    host_read_entry(holder, "{'task': 'echo', 'unique': 'u0'}");
    CHECK_OK(moonq_enqueue(clients.one, holder, NULL, &failure));
    moonq_request *requests[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        requests[i] = entry_of_array(clients.one, i);
    }
    const moonq_request *const *array = (const moonq_request *const *)requests;
    CHECK_OK(moonq_enqueue_many(clients.one, array, COUNT, ids[0], &failure));
    run_all_jobs(clients.one);
    CHECK_OK(moonq_enqueue_many(clients.other, array, COUNT, ids[1], &failure));
    CHECK_EQUAL(COUNT / 2, count_submitted(clients.one));
    for (size_t i = 0; i < COUNT; i++) {
        CHECK_TEXT(ids[0][i], ids[1][i]);
        moonq_request_free(requests[i]);
    }
    moonq_request_free(holder);
}

TEST(remembers_the_keys_of_a_long_array_whose_entries_join_other_jobs) {
    run_on_every_store(repeat_long_array, "long");
}
