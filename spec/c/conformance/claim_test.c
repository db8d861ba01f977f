/* Which job is claimed next, and which are refused. */
#include "fixture.h"

STORE_TEST(gives_higher_priorities_first_and_equal_ones_in_order) {
    enqueue(fixture, "{'task': 'a', 'priority': -1}");
    enqueue(fixture, "{'task': 'b'}");
    enqueue(fixture, "{'task': 'c', 'priority': 5}");
    enqueue(fixture, "{'task': 'd'}");
    enqueue(fixture, "{'task': 'e', 'priority': 5}");
    enqueue(fixture, "{'task': 'f', 'priority': 9}");
    CHECK(fixture->signals[STORE_WORK_ARRIVED] > 0);
    CHECK_TEXT("fcebda", run_all(fixture));
}

STORE_TEST(lets_a_new_job_overtake_those_of_lower_priority) {
    enqueue(fixture, "{'task': 'a', 'priority': -1}");
    enqueue(fixture, "{'task': 'b', 'priority': -1}");
    struct store_claim held = {0};
    CHECK(claim(fixture, &held));
    CHECK(fixture->last_claim.more_ready);
    enqueue(fixture, "{'task': 'c'}");
    CHECK_TEXT("cb", run_all(fixture));
    CHECK(ack(fixture, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
}

STORE_TEST(shares_starts_between_busy_queues_by_weight) {
    for (int i = 0; i < 6; i++) {
        enqueue(fixture, "{'task': 'H', 'queue': 'heavy'}");
        enqueue(fixture, "{'task': '.'}");
    }
    CHECK_TEXT("H.HHH.HH....", run_all(fixture));
}

STORE_TEST(holds_a_delayed_job_until_its_very_nanosecond) {
    struct job_id id = enqueue(fixture, "{'task': 'a', 'delay': '2s'}");
    enqueue(fixture, "{'task': 'b', 'at': '2027-01-15T08:00:01Z'}");
    CHECK_TEXT("", run_all(fixture));
    CHECK_EQUAL(from_now(fixture, SECONDS(1)), fixture->last_claim.next_due_ns);
    clock_advance(&fixture->clock, SECONDS(2) - 1);
    CHECK_TEXT("b", run_all(fixture));
    CHECK_EQUAL(MOONQ_STATE_SCHEDULED, state_of(fixture, id));
    clock_advance(&fixture->clock, 1);
    CHECK_EQUAL(MOONQ_STATE_READY, state_of(fixture, id));
    CHECK_TEXT("a", run_all(fixture));
    CHECK_EQUAL(NEVER, fixture->last_claim.next_due_ns);
}

STORE_TEST(starts_nothing_from_a_paused_queue) {
    set_paused(fixture, "heavy", true);
    enqueue(fixture, "{'task': 'a', 'queue': 'heavy'}");
    enqueue(fixture, "{'task': 'b'}");
    CHECK_TEXT("b", run_all(fixture));
    CHECK(!fixture->last_claim.more_ready);
    fixture->signals[STORE_WORK_ARRIVED] = 0;
    set_paused(fixture, "heavy", false);
    CHECK(fixture->signals[STORE_WORK_ARRIVED] > 0);
    CHECK_TEXT("a", run_all(fixture));
}

static struct enqueue_item small_job(struct fixture *fixture) {
    return (struct enqueue_item){job_from(fixture, "{'task': 'a', 'queue': 'small'}")};
}

STORE_TEST(keeps_claiming_acking_and_retrying_at_capacity) {
    struct enqueue_item items[] = {small_job(fixture), small_job(fixture), small_job(fixture), small_job(fixture)};
    CHECK_OK(try_enqueue(fixture, items, 2));
    struct store_claim held = {0};
    CHECK(claim(fixture, &held));
    CHECK_EQUAL(MOONQ_FULL, try_enqueue(fixture, &items[2], 1));
    CHECK(ack(fixture, (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, from_now(fixture, 0), .is_retry = true}}));
    CHECK_TEXT("aa", run_all(fixture));
    CHECK_OK(try_enqueue(fixture, &items[3], 1));
}

STORE_TEST(stores_all_of_a_batch_or_none) {
    struct enqueue_item items[] = {
        {job_from(fixture, "{'task': 'b'}")}, small_job(fixture), small_job(fixture), small_job(fixture)};
    CHECK_EQUAL(needs_single_queue(fixture) ? MOONQ_UNSUPPORTED : MOONQ_FULL, try_enqueue(fixture, items, 4));
    struct enqueue_item too_many[] = {small_job(fixture), small_job(fixture), small_job(fixture)};
    CHECK_EQUAL(MOONQ_FULL, try_enqueue(fixture, too_many, 3));
    CHECK_EQUAL(0, read_stats(fixture).submitted);
    struct enqueue_item fitting[] = {small_job(fixture), small_job(fixture)};
    CHECK_OK(try_enqueue(fixture, fitting, 2));
}

STORE_TEST(makes_one_job_of_an_id_that_is_sent_again) {
    struct job_id id = enqueue(fixture, "{'task': 'a'}");
    struct enqueue_item again[3];
    for (size_t i = 0; i < 3; i++) {
        again[i] = (struct enqueue_item){job_from(fixture, "{'task': 'b'}"), .may_exist = true};
        again[i].job->entry.id = i == 0 ? id : (struct job_id){1, 1};
    }
    CHECK_OK(try_enqueue(fixture, again, 3));
    CHECK(again[0].existed && !again[1].existed && again[2].existed);
    CHECK_TEXT("ab", run_all(fixture));
}

STORE_TEST(acks_and_claims_several_jobs_in_one_sync) {
    struct store_claim held[2] = {0};
    struct store_claim *claims[] = {&held[0], &held[1]};
    struct store_ack acks[] = {{&held[0], {MOONQ_STATE_DONE}}, {&held[1], {MOONQ_STATE_DONE}}};
    struct enqueue_item items[] = {small_job(fixture), small_job(fixture)};
    enqueue(fixture, "{'task': 'b'}");
    CHECK_OK(try_enqueue(fixture, items, 2));
    struct store_sync sync = send_sync(fixture, (struct store_sync){.claims = claims, .claims_wanted = 2});
    CHECK_EQUAL(2, sync.claim_count);
    CHECK(held[0].token != held[1].token);
    sync.acks = acks;
    sync.ack_count = 2;
    CHECK_EQUAL(1, send_sync(fixture, sync).claim_count);
    CHECK(ack(fixture, acks[0]));
    CHECK_EQUAL(3, read_stats(fixture).succeeded);
}
