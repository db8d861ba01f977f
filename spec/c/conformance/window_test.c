/* How long a pause or a cancel must wait for the jobs that other processes have claimed. */
#include "subject.h"

static const int64_t WINDOW_NS = SECONDS(2);

static void claim_with_window(struct subject *subject, struct store_claim *held, size_t prefetch) {
    struct store_sync sync = {.claims = &held, .claims_wanted = 1, .prefetch = prefetch, .start_window_ns = WINDOW_NS};
    CHECK_EQUAL(1, exchange(subject, sync).claim_count);
}

static int64_t wait_of_pause(struct subject *subject) {
    return send_command(subject, (struct store_command){.kind = STORE_PAUSE, .queue = &subject->catalog.queues[0]})
        .start_wait_ns;
}

STORE_TEST(has_a_pause_and_a_cancel_wait_until_the_start_window_has_closed) {
    if (!subject->store->is_shared) {
        CHECK_EQUAL(0, wait_of_pause(subject));
        return;
    }
    struct store_claim held = {0};
    put(subject, "{'task': 'a'}");
    claim_with_window(subject, &held, 1);
    act_as(subject, 1);
    clock_advance(&subject->clock, SECONDS(1));
    CHECK_EQUAL(SECONDS(1), wait_of_pause(subject));
    CHECK_EQUAL(SECONDS(1), wait_of_pause(subject));
    CHECK_EQUAL(SECONDS(1), ask(subject, STORE_CANCEL, &(moonq_filter){0}).start_wait_ns);
    clock_advance(&subject->clock, SECONDS(1));
    CHECK_EQUAL(0, wait_of_pause(subject));
    act_as(subject, 0);
    settle(subject, (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, .is_return = true}});
}

static void confirm(struct subject *subject, struct store_claim *held) {
    held->needs_confirmation = true;
    struct store_renewals renewals = {1, &held, 1};
    CHECK_OK(exchange(subject, (struct store_sync){.renewals = &renewals, .start_window_ns = WINDOW_NS}).request.code);
}

STORE_TEST(tells_a_late_claim_whether_it_may_still_start) {
    struct store_claim held = {0};
    put(subject, "{'task': 'a'}");
    claim_with_window(subject, &held, 0);
    if (subject->store->is_shared) {
        clock_advance(&subject->clock, WINDOW_NS);
        confirm(subject, &held);
        CHECK(!held.is_paused && !held.cancelled);
        act_as(subject, 1);
        CHECK_EQUAL(WINDOW_NS, wait_of_pause(subject));
        order(subject, STORE_CANCEL, 1);
        act_as(subject, 0);
        confirm(subject, &held);
        CHECK(held.is_paused && held.cancelled);
    }
    succeed(subject, &held, 0);
}
