/* What every store must do, even one behind the broker adapter. A broker may be slow, so these tests wait for each job.
 */
#include "fixture.h"
#include "os/platform.h"

#include <stdio.h>

#define DELIVERY_TEST(name) SCOPED_STORE_TEST("queues: {other: {}}", SCOPE_DELIVERY, name)
#define LEASE_TEST(name) SCOPED_STORE_TEST("limits: {lease: 400ms}", SCOPE_DELIVERY, name)

enum { RENEWED_FOR_MS = 1200 };
static const int64_t TIMEOUT_NS = 60 * MOONQ_SECOND;

static void await_claim(struct fixture *fixture, struct store_claim *held) {
    int64_t give_up_ns = os_monotonic_ns() + TIMEOUT_NS;
    while (!claim(fixture, held)) {
        CHECK(os_monotonic_ns() < give_up_ns);
        platform_sleep(MOONQ_MILLISECOND);
    }
}

static void await_job(struct fixture *fixture, struct store_claim *held, uint64_t number) {
    await_claim(fixture, held);
    CHECK(held->job && !held->corrupt_field);
    CHECK_EQUAL(number, held->job->entry.id.sequence);
}

static void check_unfinished(struct fixture *fixture, size_t count) {
    if (!feature_is_in(FEATURE_COUNTS, fixture->store->missing_features)) {
        CHECK_EQUAL(count, count_unfinished(fixture, &(moonq_filter){0}));
    }
}

DELIVERY_TEST(delivers_each_job_of_each_queue_once_to_another_process) {
    enum { COUNT = 60 };
    struct enqueue_item items[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        items[i] = (struct enqueue_item){
            job_from(fixture, i < COUNT / 2 ? "{'task': 'a'}" : "{'task': 'a', 'queue': 'other'}")};
    }
    CHECK_OK(try_enqueue(fixture, items, COUNT / 2));
    CHECK_OK(try_enqueue(fixture, items + COUNT / 2, COUNT / 2));
    act_as(fixture, 1);
    check_unfinished(fixture, COUNT);
    bool is_seen[COUNT + 1] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        struct store_claim held = {0};
        await_claim(fixture, &held);
        uint64_t number = held.job->entry.id.sequence;
        CHECK(number <= COUNT && !is_seen[number] && held.job->attempts == 1 && held.crash_count == 0);
        CHECK_TEXT(number <= COUNT / 2 ? "default" : "other", held.job->queue->name);
        is_seen[number] = true;
        succeed(fixture, &held, 1);
    }
    CHECK(!claim(fixture, &(struct store_claim){0}));
    check_unfinished(fixture, 0);
}

DELIVERY_TEST(delivers_a_job_with_its_payload_and_options) {
    struct enqueue_item one = {
        job_from(fixture, "{'task': 'a', 'payload': ['\\u0000', 9007199254740993], 'tag': 't', 'timeout': '7s'}")};
    moonq_job *sent = job_copy_fresh(one.job);
    CHECK_OK(try_enqueue(fixture, &one, 1));
    struct store_claim held = {0};
    await_job(fixture, &held, 1);
    CHECK_EQUAL(sent->payload_size, held.job->payload_size);
    CHECK(memcmp(job_payload(sent).data, job_payload(held.job).data, sent->payload_size) == 0);
    CHECK_TEXT("t", job_tag(held.job));
    CHECK_EQUAL(SECONDS(7), job_options(held.job)->policy.timeout_ns);
    CHECK_EQUAL(sent->enqueued_ns, held.job->enqueued_ns);
    job_release(sent);
    succeed(fixture, &held, 1);
}

DELIVERY_TEST(delivers_no_job_before_it_is_due) {
    int64_t due_ns = from_now(fixture, MILLISECONDS(700));
    enqueue(fixture, "{'task': 'a', 'delay': '700ms'}");
    struct store_claim held = {0};
    await_job(fixture, &held, 1);
    CHECK(from_now(fixture, 0) >= due_ns);
    succeed(fixture, &held, 1);
}

DELIVERY_TEST(delivers_a_retry_with_its_count_and_last_error) {
    enqueue(fixture, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(fixture, &held, 1);
    int64_t started_ns = held.job->started_ns;
    struct decision retry = {MOONQ_STATE_SCHEDULED, from_now(fixture, MILLISECONDS(200)), .is_retry = true};
    CHECK(ack(fixture, (struct store_ack){&held, retry, job_result_format(MOONQ_KIND_PANIC, "here", "no")}));
    await_job(fixture, &held, 1);
    CHECK(from_now(fixture, 0) >= retry.due_ns && held.crash_count == 0);
    CHECK_EQUAL(2, held.job->attempts);
    CHECK_EQUAL(started_ns, held.job->started_ns);
    CHECK_TEXT("here", job_failure(held.job)->traceback.data);
    succeed(fixture, &held, 1);
}

/* A broker counts each return as a delivery, and gives up after a number of those. */
DELIVERY_TEST(delivers_a_job_that_is_returned_however_often) {
    enqueue(fixture, "{'task': 'a'}");
    struct store_claim held = {0};
    for (int i = 0; i < 20; i++) {
        await_job(fixture, &held, 1);
        CHECK(held.job->attempts == 1 && held.crash_count == 0);
        CHECK(ack(fixture,
                  (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, .refunds_attempt = true, .is_return = true}}));
    }
    await_job(fixture, &held, 1);
    succeed(fixture, &held, 1);
}

DELIVERY_TEST(delivers_the_on_failure_job_of_a_failure_and_the_job_itself_once_it_is_retried) {
    enqueue(fixture, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(fixture, &held, 1);
    struct job_result *result = job_result_format(MOONQ_KIND_ERROR, NULL, "no");
    CHECK(ack(fixture, (struct store_ack){&held, {MOONQ_STATE_FAILED}, result, job_from(fixture, "{'task': 'b'}")}));
    await_job(fixture, &held, 2);
    succeed(fixture, &held, 1);
    command_on(fixture, STORE_RETRY, 1);
    await_job(fixture, &held, 1);
    CHECK(held.job->attempts == 1 && !job_failure(held.job));
    succeed(fixture, &held, 1);
}

LEASE_TEST(delivers_to_no_one_else_while_a_claim_is_renewed) {
    enqueue(fixture, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(fixture, &held, 1);
    for (int64_t until_ns = os_monotonic_ns() + MILLISECONDS(RENEWED_FOR_MS);
         fixture->store->is_shared && os_monotonic_ns() < until_ns;) {
        act_as(fixture, 1);
        CHECK(!claim(fixture, &(struct store_claim){0}));
        act_as(fixture, 0);
        CHECK_OK(
            send_sync(fixture,
                      (struct store_sync){.renewals = &(struct store_renewals){1, &(struct store_claim *){&held}, 1}})
                .request.code);
        platform_sleep(MILLISECONDS(50));
    }
    succeed(fixture, &held, 1);
}

LEASE_TEST(delivers_again_what_a_process_has_left_unacknowledged_and_no_more) {
    struct store_claim held = {0};
    enqueue(fixture, "{'task': 'a'}");
    await_job(fixture, &held, 1);
    succeed(fixture, &held, 1);
    enqueue(fixture, "{'task': 'b'}");
    await_job(fixture, &held, 2);
    if (fixture->store->is_shared) {
        act_as(fixture, 1);
        end_process(fixture, 0);
        await_job(fixture, &held, 2);
        CHECK_EQUAL(1, held.job->attempts);
    }
    succeed(fixture, &held, 1);
    CHECK(!claim(fixture, &held));
}

DELIVERY_TEST(delivers_the_child_that_a_job_makes_while_its_process_shuts_down) {
    enqueue(fixture, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(fixture, &held, 1);
    begin_shutdown(fixture, TIMEOUT_NS);
    CHECK_EQUAL(MOONQ_CLOSED, try_enqueue(fixture, &(struct enqueue_item){job_from(fixture, "{'task': 'b'}")}, 1));
    CHECK_OK(try_enqueue(fixture, &(struct enqueue_item){job_from(fixture, "{'task': 'c'}"), held.token}, 1));
    succeed(fixture, &held, 1);
    act_as(fixture, 1);
    await_job(fixture, &held, 3);
    succeed(fixture, &held, 1);
}

DELIVERY_TEST(delivers_a_job_with_a_feature_or_else_says_that_it_lacks_it) {
    static const char *const OPTIONS[] = {
        [FEATURE_PRIORITY] = "'priority': 1", [FEATURE_UNIQUE] = "'unique': 'u'", [FEATURE_KEY] = "'key': 'k'"};
    for (unsigned feature = 0; feature < sizeof OPTIONS / sizeof *OPTIONS; feature++) {
        char entry[64];
        snprintf(entry, sizeof entry, "{'task': 'a', %s}", OPTIONS[feature] ? OPTIONS[feature] : "'tag': 't'");
        bool is_lacking = feature_is_in((enum feature)feature, fixture->store->missing_features);
        struct enqueue_item one = {job_from(fixture, entry), .may_exist = feature == FEATURE_ID};
        CHECK_EQUAL(is_lacking ? MOONQ_UNSUPPORTED : MOONQ_OK, try_enqueue(fixture, &one, 1));
        struct store_claim held = {0};
        if (!is_lacking) {
            await_job(fixture, &held, fixture->last_id.sequence);
            succeed(fixture, &held, 1);
        }
    }
}
