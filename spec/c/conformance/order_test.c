/* Which job is claimed next, and which are refused. */
#include "subject.h"

STORE_TEST(gives_higher_priorities_first_and_equal_ones_in_order) {
    put(subject, "{'task': 'a', 'priority': -1}");
    put(subject, "{'task': 'b'}");
    put(subject, "{'task': 'c', 'priority': 5}");
    put(subject, "{'task': 'd'}");
    put(subject, "{'task': 'e', 'priority': 5}");
    put(subject, "{'task': 'f', 'priority': 9}");
    CHECK(subject->signals[STORE_WORK_ARRIVED] > 0);
    CHECK_TEXT("fcebda", run_all(subject));
}

STORE_TEST(lets_a_new_job_overtake_those_of_lower_priority) {
    put(subject, "{'task': 'a', 'priority': -1}");
    put(subject, "{'task': 'b', 'priority': -1}");
    struct store_claim held = {0};
    CHECK(claim(subject, &held));
    CHECK(subject->last_claim.more_ready);
    put(subject, "{'task': 'c'}");
    CHECK_TEXT("cb", run_all(subject));
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
}

STORE_TEST(shares_starts_between_busy_queues_by_weight) {
    for (int i = 0; i < 6; i++) {
        put(subject, "{'task': 'H', 'queue': 'heavy'}");
        put(subject, "{'task': '.'}");
    }
    CHECK_TEXT("H.HHH.HH....", run_all(subject));
}

STORE_TEST(holds_a_delayed_job_until_its_very_nanosecond) {
    struct job_id id = put(subject, "{'task': 'a', 'delay': '2s'}");
    put(subject, "{'task': 'b', 'at': '2027-01-15T08:00:01Z'}");
    CHECK_TEXT("", run_all(subject));
    CHECK_EQUAL(from_now(subject, SECONDS(1)), subject->last_claim.next_due_ns);
    clock_advance(&subject->clock, SECONDS(2) - 1);
    CHECK_TEXT("b", run_all(subject));
    CHECK_EQUAL(MOONQ_STATE_SCHEDULED, state_of(subject, id));
    clock_advance(&subject->clock, 1);
    CHECK_EQUAL(MOONQ_STATE_READY, state_of(subject, id));
    CHECK_TEXT("a", run_all(subject));
    CHECK_EQUAL(NEVER, subject->last_claim.next_due_ns);
}

STORE_TEST(starts_nothing_from_a_paused_queue) {
    set_paused(subject, "heavy", true);
    put(subject, "{'task': 'a', 'queue': 'heavy'}");
    put(subject, "{'task': 'b'}");
    CHECK_TEXT("b", run_all(subject));
    CHECK(!subject->last_claim.more_ready);
    subject->signals[STORE_WORK_ARRIVED] = 0;
    set_paused(subject, "heavy", false);
    CHECK(subject->signals[STORE_WORK_ARRIVED] > 0);
    CHECK_TEXT("a", run_all(subject));
}

static struct enqueue_item small_job(struct subject *subject) {
    return (struct enqueue_item){job_from(subject, "{'task': 'a', 'queue': 'small'}")};
}

STORE_TEST(keeps_claiming_settling_and_retrying_at_capacity) {
    struct enqueue_item items[] = {small_job(subject), small_job(subject), small_job(subject), small_job(subject)};
    CHECK_OK(try_put(subject, items, 2));
    struct store_claim held = {0};
    CHECK(claim(subject, &held));
    CHECK_EQUAL(MOONQ_FULL, try_put(subject, &items[2], 1));
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, from_now(subject, 0), .is_retry = true}}));
    CHECK_TEXT("aa", run_all(subject));
    CHECK_OK(try_put(subject, &items[3], 1));
}

STORE_TEST(stores_all_of_a_batch_or_none) {
    struct enqueue_item items[] = {
        {job_from(subject, "{'task': 'b'}")}, small_job(subject), small_job(subject), small_job(subject)};
    CHECK_EQUAL(keeps_queues_apart(subject) ? MOONQ_UNSUPPORTED : MOONQ_FULL, try_put(subject, items, 4));
    struct enqueue_item too_many[] = {small_job(subject), small_job(subject), small_job(subject)};
    CHECK_EQUAL(MOONQ_FULL, try_put(subject, too_many, 3));
    CHECK_EQUAL(0, tally(subject).submitted);
    struct enqueue_item fitting[] = {small_job(subject), small_job(subject)};
    CHECK_OK(try_put(subject, fitting, 2));
}

STORE_TEST(makes_one_job_of_an_id_that_is_sent_again) {
    struct job_id id = put(subject, "{'task': 'a'}");
    struct enqueue_item again[3];
    for (size_t i = 0; i < 3; i++) {
        again[i] = (struct enqueue_item){job_from(subject, "{'task': 'b'}"), .may_exist = true};
        again[i].job->entry.id = i == 0 ? id : (struct job_id){1, 1};
    }
    CHECK_OK(try_put(subject, again, 3));
    CHECK(again[0].existed && !again[1].existed && again[2].existed);
    CHECK_TEXT("ab", run_all(subject));
}

STORE_TEST(settles_and_claims_several_jobs_in_one_exchange) {
    struct store_claim held[2] = {0};
    struct store_claim *claims[] = {&held[0], &held[1]};
    struct store_ack acks[] = {{&held[0], {MOONQ_STATE_DONE}}, {&held[1], {MOONQ_STATE_DONE}}};
    struct enqueue_item items[] = {small_job(subject), small_job(subject)};
    put(subject, "{'task': 'b'}");
    CHECK_OK(try_put(subject, items, 2));
    struct store_sync sync = exchange(subject, (struct store_sync){.claims = claims, .claims_wanted = 2});
    CHECK_EQUAL(2, sync.claim_count);
    CHECK(held[0].token != held[1].token);
    sync.acks = acks;
    sync.ack_count = 2;
    CHECK_EQUAL(1, exchange(subject, sync).claim_count);
    CHECK(settle(subject, acks[0]));
    CHECK_EQUAL(3, tally(subject).succeeded);
}
