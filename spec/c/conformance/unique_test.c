/* The enqueues that make no job: those whose unique key has an owner, and a schedule's ticks that are not due. */
#include "fixture.h"

static const char UNIQUE[] = "{'task': 'a', 'unique': 'u'}";

static int payload_of(struct fixture *fixture, uint64_t number) {
    moonq_job *job = find(fixture, id_of(number));
    CHECK(job && job->payload_size == 1);
    int payload = (unsigned char)job_payload(job).data[0];
    job_release(job);
    return payload;
}

STORE_TEST(gives_the_owner_of_a_unique_key_until_it_has_finished) {
    struct store_claim held = {0};
    enqueue(fixture, UNIQUE);
    CHECK_EQUAL(1, enqueue(fixture, UNIQUE).sequence);
    start(fixture, &held, 1);
    CHECK_EQUAL(1, enqueue(fixture, UNIQUE).sequence);
    CHECK_EQUAL(4, enqueue(fixture, "{'task': 'a', 'unique': 'u', 'queue': 'heavy'}").sequence);
    fail(fixture, &held);
    CHECK_EQUAL(5, enqueue(fixture, UNIQUE).sequence);
}

STORE_TEST_WITH("keep: {done: {count: 0}}", holds_a_unique_key_for_its_time_even_if_the_owner_is_gone) {
    enqueue(fixture, "{'task': 'a', 'unique': 'u', 'unique_for': '1s'}");
    clock_advance(&fixture->clock, SECONDS(5));
    CHECK_TEXT("a", run_all(fixture));
    CHECK_EQUAL(-1, state_of(fixture, id_of(1)));
    clock_advance(&fixture->clock, SECONDS(1) - 1);
    CHECK_EQUAL(1, enqueue(fixture, UNIQUE).sequence);
    clock_advance(&fixture->clock, 1);
    CHECK_EQUAL(3, enqueue(fixture, UNIQUE).sequence);
}

STORE_TEST(replaces_a_waiting_owners_payload_and_follows_a_running_one) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a', 'unique': 'u', 'payload': 1}");
    CHECK_EQUAL(1, enqueue(fixture, "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 2}").sequence);
    start(fixture, &held, 1);
    CHECK_EQUAL(3, enqueue(fixture, "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 3}").sequence);
    succeed(fixture, &held, 0);
    CHECK_EQUAL(3, enqueue(fixture, "{'task': 'a', 'unique': 'u', 'payload': 4}").sequence);
    CHECK_EQUAL(2, payload_of(fixture, 1));
    CHECK_EQUAL(3, payload_of(fixture, 3));
}

static const char REPLACEMENT[] = "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 2}";

STORE_TEST(starts_a_replacement_after_the_running_owner_which_is_not_retried) {
    struct store_claim held = {0};
    struct store_claim other = {0};
    enqueue(fixture, UNIQUE);
    start(fixture, &held, 1);
    act_as(fixture, 1);
    CHECK_EQUAL(2, enqueue(fixture, REPLACEMENT).sequence);
    CHECK_EQUAL(2, enqueue(fixture, "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 3}").sequence);
    CHECK_EQUAL(MOONQ_STATE_BLOCKED, state_of(fixture, id_of(2)));
    CHECK(!claim(fixture, &other));
    act_as(fixture, 0);
    retry_later(fixture, &held, 0);
    CHECK_EQUAL(MOONQ_STATE_CANCELLED, state_of(fixture, id_of(1)));
    CHECK_EQUAL(3, payload_of(fixture, 2));
    CHECK_TEXT("a", run_all(fixture));
}

STORE_TEST(gives_the_key_back_to_a_running_job_whose_replacement_is_cancelled) {
    struct store_claim held = {0};
    enqueue(fixture, UNIQUE);
    start(fixture, &held, 1);
    enqueue(fixture, REPLACEMENT);
    command_on(fixture, STORE_CANCEL, 2);
    CHECK_EQUAL(1, enqueue(fixture, UNIQUE).sequence);
    retry_later(fixture, &held, 0);
    CHECK_TEXT("a", run_all(fixture));
}

STORE_TEST(gives_a_replaced_payload_fresh_attempts) {
    struct store_claim held = {0};
    enqueue(fixture, UNIQUE);
    start(fixture, &held, 1);
    struct decision retry = {MOONQ_STATE_SCHEDULED, from_now(fixture, SECONDS(5)), true};
    CHECK(ack(fixture, (struct store_ack){&held, retry, job_result_format(MOONQ_KIND_ERROR, NULL, "no")}));
    CHECK_EQUAL(1, enqueue(fixture, REPLACEMENT).sequence);
    clock_advance(&fixture->clock, SECONDS(5));
    start(fixture, &held, 1);
    CHECK_EQUAL(1, held.job->attempts);
    CHECK_EQUAL(from_now(fixture, 0), held.job->started_ns);
    CHECK(!job_failure(held.job));
    succeed(fixture, &held, 0);
}

STORE_TEST(retries_no_job_whose_unique_key_an_unfinished_one_holds) {
    struct store_claim held = {0};
    for (uint64_t number = 1; number <= 3; number++) {
        enqueue(fixture, UNIQUE);
        start(fixture, &held, number);
        fail(fixture, &held);
    }
    struct bulk_command answer = send_bulk(fixture, STORE_RETRY, &(moonq_filter){0}).bulk;
    CHECK_EQUAL(1, answer.count);
    CHECK_EQUAL(2, answer.key_conflicts);
    CHECK_EQUAL(1, answer.unique_owner.sequence);
    CHECK_EQUAL(MOONQ_STATE_FAILED, state_of(fixture, id_of(2)));
    CHECK_TEXT("a", run_all(fixture));
    command_on(fixture, STORE_RETRY, 2);
}

STORE_TEST(leaves_the_payload_of_a_owner_that_failed_in_the_same_batch) {
    enqueue(fixture, "{'task': 'a'}");
    command_on(fixture, STORE_CANCEL, 1);
    struct enqueue_item items[2] = {0};
    items[0].job = job_from(fixture, "{'task': 'b', 'unique': 'u', 'after': ['1'], 'payload': 1}");
    items[1].job = job_from(fixture, "{'task': 'b', 'unique': 'u', 'replace': true, 'payload': 2}");
    CHECK_OK(try_enqueue(fixture, items, 2));
    CHECK_EQUAL(1, payload_of(fixture, 2));
}

STORE_TEST(gives_a_unique_key_to_the_retried_job_that_does_not_fail_at_once) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a'}");
    command_on(fixture, STORE_CANCEL, 1);
    enqueue(fixture, "{'task': 'b', 'unique': 'u', 'after': ['1']}");
    enqueue(fixture, UNIQUE);
    start(fixture, &held, 3);
    fail(fixture, &held);
    CHECK_EQUAL(2, send_bulk(fixture, STORE_RETRY, &(moonq_filter){0}).bulk.count);
    CHECK_EQUAL(3, enqueue(fixture, UNIQUE).sequence);
}

static int64_t register_schedule(struct fixture *fixture, int64_t fingerprint) {
    struct store_command command = {.kind = STORE_REGISTER_SCHEDULE, .schedule = {"nightly", fingerprint}};
    command = send_command(fixture, command);
    CHECK_EQUAL(MOONQ_OK, command.request.code);
    return command.schedule.handled_until_ns;
}

/* Returns whether it made a job. */
static bool offer_tick(struct fixture *fixture, int64_t wall_ns, bool overlaps) {
    struct store_tick tick = {"nightly", wall_ns, overlaps};
    struct enqueue_item offer = {job_from(fixture, "{'task': 't'}"), .tick = &tick};
    CHECK_OK(try_enqueue(fixture, &offer, 1));
    return !offer.existed;
}

STORE_TEST(stores_each_tick_once_whichever_process_offers_it) {
    int64_t since_ns = register_schedule(fixture, 1);
    CHECK_EQUAL(from_now(fixture, 0), since_ns);
    clock_advance(&fixture->clock, SECONDS(3));
    CHECK(offer_tick(fixture, since_ns + SECONDS(2), true));
    act_as(fixture, 1);
    CHECK_EQUAL(since_ns + SECONDS(2), register_schedule(fixture, 1));
    CHECK(!offer_tick(fixture, since_ns + SECONDS(2), true));
    CHECK(!offer_tick(fixture, since_ns + SECONDS(1), true));
    CHECK(offer_tick(fixture, since_ns + SECONDS(3), true));
    CHECK_TEXT("tt", run_all(fixture));
    clock_advance(&fixture->clock, SECONDS(5));
    CHECK_EQUAL(from_now(fixture, 0), register_schedule(fixture, 2));
    CHECK(!offer_tick(fixture, since_ns + SECONDS(3), true));
}

STORE_TEST(passes_over_a_tick_for_good_while_the_last_is_unfinished) {
    int64_t since_ns = register_schedule(fixture, 1);
    clock_advance(&fixture->clock, SECONDS(3));
    CHECK(offer_tick(fixture, since_ns + SECONDS(1), false));
    CHECK(!offer_tick(fixture, since_ns + SECONDS(2), false));
    CHECK_TEXT("t", run_all(fixture));
    CHECK(!offer_tick(fixture, since_ns + SECONDS(2), false));
    CHECK(offer_tick(fixture, since_ns + SECONDS(3), false));
}
