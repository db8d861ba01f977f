/* Which puts make no job: those whose unique key is held, and ticks that have been dealt with. */
#include "subject.h"

static const char UNIQUE[] = "{'task': 'a', 'unique': 'u'}";

static int payload_of(struct subject *subject, uint64_t number) {
    moonq_job *job = find(subject, id_of(number));
    CHECK(job && job->payload_size == 1);
    int payload = (unsigned char)job_payload(job).data[0];
    job_release(job);
    return payload;
}

STORE_TEST(gives_the_holder_of_a_unique_key_until_it_has_finished) {
    struct store_claim held = {0};
    put(subject, UNIQUE);
    CHECK_EQUAL(1, put(subject, UNIQUE).sequence);
    start(subject, &held, 1);
    CHECK_EQUAL(1, put(subject, UNIQUE).sequence);
    CHECK_EQUAL(4, put(subject, "{'task': 'a', 'unique': 'u', 'queue': 'heavy'}").sequence);
    fail(subject, &held);
    CHECK_EQUAL(5, put(subject, UNIQUE).sequence);
}

STORE_TEST_WITH("keep: {done: {count: 0}}", holds_a_unique_key_for_its_time_even_if_the_holder_is_gone) {
    put(subject, "{'task': 'a', 'unique': 'u', 'unique_for': '1s'}");
    clock_advance(&subject->clock, SECONDS(5));
    CHECK_TEXT("a", run_all(subject));
    CHECK_EQUAL(-1, state_of(subject, id_of(1)));
    clock_advance(&subject->clock, SECONDS(1) - 1);
    CHECK_EQUAL(1, put(subject, UNIQUE).sequence);
    clock_advance(&subject->clock, 1);
    CHECK_EQUAL(3, put(subject, UNIQUE).sequence);
}

STORE_TEST(replaces_a_waiting_holders_payload_and_follows_a_running_one) {
    struct store_claim held = {0};
    put(subject, "{'task': 'a', 'unique': 'u', 'payload': 1}");
    CHECK_EQUAL(1, put(subject, "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 2}").sequence);
    start(subject, &held, 1);
    CHECK_EQUAL(3, put(subject, "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 3}").sequence);
    succeed(subject, &held, 0);
    CHECK_EQUAL(3, put(subject, "{'task': 'a', 'unique': 'u', 'payload': 4}").sequence);
    CHECK_EQUAL(2, payload_of(subject, 1));
    CHECK_EQUAL(3, payload_of(subject, 3));
}

static const char REPLACEMENT[] = "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 2}";

STORE_TEST(starts_a_replacement_after_the_running_holder_which_is_not_retried) {
    struct store_claim held = {0};
    struct store_claim other = {0};
    put(subject, UNIQUE);
    start(subject, &held, 1);
    act_as(subject, 1);
    CHECK_EQUAL(2, put(subject, REPLACEMENT).sequence);
    CHECK_EQUAL(2, put(subject, "{'task': 'a', 'unique': 'u', 'replace': true, 'payload': 3}").sequence);
    CHECK_EQUAL(MOONQ_STATE_BLOCKED, state_of(subject, id_of(2)));
    CHECK(!claim(subject, &other));
    act_as(subject, 0);
    retry_later(subject, &held, 0);
    CHECK_EQUAL(MOONQ_STATE_CANCELLED, state_of(subject, id_of(1)));
    CHECK_EQUAL(3, payload_of(subject, 2));
    CHECK_TEXT("a", run_all(subject));
}

STORE_TEST(gives_the_key_back_to_a_running_job_whose_replacement_is_cancelled) {
    struct store_claim held = {0};
    put(subject, UNIQUE);
    start(subject, &held, 1);
    put(subject, REPLACEMENT);
    order(subject, STORE_CANCEL, 2);
    CHECK_EQUAL(1, put(subject, UNIQUE).sequence);
    retry_later(subject, &held, 0);
    CHECK_TEXT("a", run_all(subject));
}

STORE_TEST(gives_a_replaced_payload_fresh_attempts) {
    struct store_claim held = {0};
    put(subject, UNIQUE);
    start(subject, &held, 1);
    struct decision retry = {MOONQ_STATE_SCHEDULED, from_now(subject, SECONDS(5)), true};
    CHECK(settle(subject, (struct store_ack){&held, retry, job_result_format(MOONQ_KIND_ERROR, NULL, "no")}));
    CHECK_EQUAL(1, put(subject, REPLACEMENT).sequence);
    clock_advance(&subject->clock, SECONDS(5));
    start(subject, &held, 1);
    CHECK_EQUAL(1, held.job->attempts);
    CHECK_EQUAL(from_now(subject, 0), held.job->started_ns);
    CHECK(!job_failure(held.job));
    succeed(subject, &held, 0);
}

STORE_TEST(retries_no_job_whose_unique_key_an_unfinished_one_holds) {
    struct store_claim held = {0};
    for (uint64_t number = 1; number <= 3; number++) {
        put(subject, UNIQUE);
        start(subject, &held, number);
        fail(subject, &held);
    }
    struct bulk_command answer = ask(subject, STORE_RETRY, &(moonq_filter){0}).bulk;
    CHECK_EQUAL(1, answer.count);
    CHECK_EQUAL(2, answer.key_conflicts);
    CHECK_EQUAL(1, answer.unique_owner.sequence);
    CHECK_EQUAL(MOONQ_STATE_FAILED, state_of(subject, id_of(2)));
    CHECK_TEXT("a", run_all(subject));
    order(subject, STORE_RETRY, 2);
}

STORE_TEST(leaves_the_payload_of_a_holder_that_failed_in_the_same_batch) {
    put(subject, "{'task': 'a'}");
    order(subject, STORE_CANCEL, 1);
    struct enqueue_item items[2] = {0};
    items[0].job = job_from(subject, "{'task': 'b', 'unique': 'u', 'after': ['1'], 'payload': 1}");
    items[1].job = job_from(subject, "{'task': 'b', 'unique': 'u', 'replace': true, 'payload': 2}");
    CHECK_OK(try_put(subject, items, 2));
    CHECK_EQUAL(1, payload_of(subject, 2));
}

STORE_TEST(gives_a_unique_key_to_the_retried_job_that_does_not_fail_at_once) {
    struct store_claim held = {0};
    put(subject, "{'task': 'a'}");
    order(subject, STORE_CANCEL, 1);
    put(subject, "{'task': 'b', 'unique': 'u', 'after': ['1']}");
    put(subject, UNIQUE);
    start(subject, &held, 3);
    fail(subject, &held);
    CHECK_EQUAL(2, ask(subject, STORE_RETRY, &(moonq_filter){0}).bulk.count);
    CHECK_EQUAL(3, put(subject, UNIQUE).sequence);
}

static int64_t enrol(struct subject *subject, int64_t fingerprint) {
    struct store_command command = {.kind = STORE_REGISTER_SCHEDULE, .schedule = {"nightly", fingerprint}};
    command = send_command(subject, command);
    CHECK_EQUAL(MOONQ_OK, command.request.code);
    return command.schedule.handled_until_ns;
}

/* Returns whether it made a job. */
static bool offer_tick(struct subject *subject, int64_t wall_ns, bool overlaps) {
    struct store_tick tick = {"nightly", wall_ns, overlaps};
    struct enqueue_item offer = {job_from(subject, "{'task': 't'}"), .tick = &tick};
    CHECK_OK(try_put(subject, &offer, 1));
    return !offer.existed;
}

STORE_TEST(stores_each_tick_once_whichever_process_offers_it) {
    int64_t since_ns = enrol(subject, 1);
    CHECK_EQUAL(from_now(subject, 0), since_ns);
    clock_advance(&subject->clock, SECONDS(3));
    CHECK(offer_tick(subject, since_ns + SECONDS(2), true));
    act_as(subject, 1);
    CHECK_EQUAL(since_ns + SECONDS(2), enrol(subject, 1));
    CHECK(!offer_tick(subject, since_ns + SECONDS(2), true));
    CHECK(!offer_tick(subject, since_ns + SECONDS(1), true));
    CHECK(offer_tick(subject, since_ns + SECONDS(3), true));
    CHECK_TEXT("tt", run_all(subject));
    clock_advance(&subject->clock, SECONDS(5));
    CHECK_EQUAL(from_now(subject, 0), enrol(subject, 2));
    CHECK(!offer_tick(subject, since_ns + SECONDS(3), true));
}

STORE_TEST(passes_over_a_tick_for_good_while_the_last_is_unfinished) {
    int64_t since_ns = enrol(subject, 1);
    clock_advance(&subject->clock, SECONDS(3));
    CHECK(offer_tick(subject, since_ns + SECONDS(1), false));
    CHECK(!offer_tick(subject, since_ns + SECONDS(2), false));
    CHECK_TEXT("t", run_all(subject));
    CHECK(!offer_tick(subject, since_ns + SECONDS(2), false));
    CHECK(offer_tick(subject, since_ns + SECONDS(3), false));
}
