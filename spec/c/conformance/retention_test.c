/* The bound on the bytes of finished jobs, and the count of the failed ones that are dropped. */
#include "fixture.h"

#include <stdio.h>

static void enqueue_large(struct fixture *fixture) {
    char entry[1100];
    snprintf(entry, sizeof entry, "{'task': 'a', 'payload': '%01000d'}", 0);
    enqueue(fixture, entry);
}

STORE_TEST_WITH("keep: {done: {bytes: 3500}}", keeps_as_many_done_jobs_as_fit_into_its_bytes) {
    for (int i = 0; i < 5; i++) {
        enqueue_large(fixture);
    }
    CHECK_TEXT("aaaaa", run_all(fixture));
    CHECK_EQUAL(-1, state_of(fixture, id_of(2)));
    CHECK_EQUAL(MOONQ_STATE_DONE, state_of(fixture, id_of(3)));
    command_on(fixture, STORE_PURGE, 4);
    enqueue_large(fixture);
    CHECK_TEXT("a", run_all(fixture));
    CHECK_EQUAL(MOONQ_STATE_DONE, state_of(fixture, id_of(3)));
    CHECK_EQUAL(0, read_stats(fixture).dropped);
}

STORE_TEST_WITH("keep: {failed: {count: 2}}", counts_the_failed_jobs_that_keep_drops_and_not_those_that_are_purged) {
    struct store_claim held = {0};
    for (uint64_t number = 1; number <= 5; number++) {
        enqueue(fixture, "{'task': 'a'}");
        start(fixture, &held, number);
        fail(fixture, &held);
    }
    command_on(fixture, STORE_PURGE, 5);
    CHECK_EQUAL(3, read_stats(fixture).dropped);
}

STORE_TEST_WITH("{}", keeps_a_failed_job_for_good_if_it_is_durable) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a'}");
    start(fixture, &held, 1);
    fail(fixture, &held);
    clock_advance(&fixture->clock, SECONDS(86400) * 400);
    CHECK(!claim(fixture, &held));
    bool is_durable = strcmp(fixture->settings->store.kind.name, "memory") != 0;
    CHECK_EQUAL(is_durable ? MOONQ_STATE_FAILED : -1, state_of(fixture, id_of(1)));
}
