/* The bound on the bytes of finished jobs, and the count of the failed ones that are dropped. */
#include "subject.h"

#include <stdio.h>

static void put_large(struct subject *subject) {
    char entry[1100];
    snprintf(entry, sizeof entry, "{'task': 'a', 'payload': '%01000d'}", 0);
    put(subject, entry);
}

STORE_TEST_WITH("keep: {done: {bytes: 3500}}", keeps_as_many_done_jobs_as_fit_into_its_bytes) {
    for (int i = 0; i < 5; i++) {
        put_large(subject);
    }
    CHECK_TEXT("aaaaa", run_all(subject));
    CHECK_EQUAL(-1, state_of(subject, id_of(2)));
    CHECK_EQUAL(MOONQ_STATE_DONE, state_of(subject, id_of(3)));
    order(subject, STORE_PURGE, 4);
    put_large(subject);
    CHECK_TEXT("a", run_all(subject));
    CHECK_EQUAL(MOONQ_STATE_DONE, state_of(subject, id_of(3)));
    CHECK_EQUAL(0, tally(subject).dropped);
}

STORE_TEST_WITH("keep: {failed: {count: 2}}", counts_the_failed_jobs_that_keep_drops_and_not_those_that_are_purged) {
    struct store_claim held = {0};
    for (uint64_t number = 1; number <= 5; number++) {
        put(subject, "{'task': 'a'}");
        start(subject, &held, number);
        fail(subject, &held);
    }
    order(subject, STORE_PURGE, 5);
    CHECK_EQUAL(3, tally(subject).dropped);
}

STORE_TEST_WITH("{}", keeps_a_failed_job_for_good_if_it_is_durable) {
    struct store_claim held = {0};
    put(subject, "{'task': 'a'}");
    start(subject, &held, 1);
    fail(subject, &held);
    clock_advance(&subject->clock, SECONDS(86400) * 400);
    CHECK(!claim(subject, &held));
    bool is_durable = strcmp(subject->settings->store.kind.name, "memory") != 0;
    CHECK_EQUAL(is_durable ? MOONQ_STATE_FAILED : -1, state_of(subject, id_of(1)));
}
