/* What holds a ready job back: its queue's concurrency and rate, and its key. */
#include "fixture.h"

static const char LIMITS[] = "queues: {narrow: {concurrency: 1}, slow: {rate: 2/s}}";

STORE_TEST_WITH(LIMITS, holds_concurrency_across_processes_while_other_queues_go_on) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a', 'queue': 'narrow'}");
    enqueue(fixture, "{'task': 'b', 'queue': 'narrow'}");
    start(fixture, &held, 1);
    CHECK(!fixture->last_claim.more_ready);
    act_as(fixture, 1);
    enqueue(fixture, "{'task': 'c'}");
    CHECK_TEXT("c", run_all(fixture));
    act_as(fixture, 0);
    fixture->signals[STORE_WORK_ARRIVED] = 0;
    succeed(fixture, &held, 0);
    CHECK(fixture->signals[STORE_WORK_ARRIVED] > 0);
    CHECK_TEXT("b", run_all(fixture));
}

STORE_TEST_WITH(LIMITS, counts_a_cancelled_job_against_concurrency_until_it_stops) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a', 'queue': 'narrow'}");
    enqueue(fixture, "{'task': 'b', 'queue': 'narrow'}");
    start(fixture, &held, 1);
    command_on(fixture, STORE_CANCEL, 1);
    CHECK_TEXT("", run_all(fixture));
    fail(fixture, &held);
    CHECK_TEXT("b", run_all(fixture));
}

STORE_TEST_WITH(LIMITS, holds_a_rate_in_every_window_across_processes) {
    enqueue(fixture, "{'task': 'a', 'queue': 'slow'}");
    CHECK_TEXT("a", run_all(fixture));
    clock_advance(&fixture->clock, MILLISECONDS(600));
    act_as(fixture, 1);
    for (int i = 0; i < 3; i++) {
        enqueue(fixture, "{'task': 'b', 'queue': 'slow'}");
    }
    CHECK_TEXT("b", run_all(fixture));
    CHECK_EQUAL(from_now(fixture, MILLISECONDS(400)), fixture->last_claim.next_due_ns);
    clock_advance(&fixture->clock, MILLISECONDS(400) - 1);
    CHECK_TEXT("", run_all(fixture));
    clock_advance(&fixture->clock, 1);
    CHECK_TEXT("b", run_all(fixture));
}

STORE_TEST_WITH(LIMITS, counts_retries_against_a_rate_and_ignores_the_wall_clock) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a', 'queue': 'slow'}");
    for (int i = 0; i < 2; i++) {
        start(fixture, &held, 1);
        retry_later(fixture, &held, 0);
    }
    CHECK_TEXT("", run_all(fixture));
    fixture->clock.wall_offset_ns += SECONDS(3600);
    CHECK_TEXT("", run_all(fixture));
    clock_advance(&fixture->clock, SECONDS(1));
    CHECK_TEXT("a", run_all(fixture));
}

STORE_TEST(keeps_a_key_in_order_through_a_retry_while_other_keys_go_on) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a', 'key': 'k'}");
    enqueue(fixture, "{'task': 'b', 'key': 'k', 'priority': 9}");
    start(fixture, &held, 1);
    enqueue(fixture, "{'task': 'c', 'key': 'other'}");
    CHECK_TEXT("c", run_all(fixture));
    retry_later(fixture, &held, SECONDS(1));
    enqueue(fixture, "{'task': 'd', 'key': 'k', 'queue': 'heavy'}");
    CHECK_TEXT("d", run_all(fixture));
    clock_advance(&fixture->clock, SECONDS(1));
    CHECK_TEXT("ab", run_all(fixture));
}

STORE_TEST(frees_a_key_at_any_end_and_queues_an_operators_retry_last) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a', 'key': 'k'}");
    enqueue(fixture, "{'task': 'b', 'key': 'k'}");
    enqueue(fixture, "{'task': 'c', 'key': 'k'}");
    start(fixture, &held, 1);
    fail(fixture, &held);
    command_on(fixture, STORE_RETRY, 1);
    command_on(fixture, STORE_CANCEL, 2);
    CHECK_TEXT("ca", run_all(fixture));
}

STORE_TEST(lets_keys_take_turns) {
    for (int i = 0; i < 3; i++) {
        enqueue(fixture, "{'task': 'a', 'key': 'one'}");
    }
    enqueue(fixture, "{'task': 'b', 'key': 'two'}");
    enqueue(fixture, "{'task': 'b', 'key': 'two'}");
    CHECK_TEXT("ababa", run_all(fixture));
}
