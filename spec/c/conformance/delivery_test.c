/* What even a store of messages must do. It may take its time, so these cases wait for each job. */
#include "os/platform.h"
#include "subject.h"

#include <stdio.h>

#define DELIVERY_TEST(name) STORE_CASE("queues: {other: {}}", CASE_OF_DELIVERY, name)
#define LEASE_TEST(name) STORE_CASE("limits: {lease: 400ms}", CASE_OF_DELIVERY, name)

enum { RENEWED_FOR_MS = 1200 };
static const int64_t PATIENCE_NS = 60 * MOONQ_SECOND;

static void await_claim(struct subject *subject, struct store_claim *held) {
    int64_t give_up_ns = os_monotonic_ns() + PATIENCE_NS;
    while (!claim(subject, held)) {
        CHECK(os_monotonic_ns() < give_up_ns);
        platform_sleep(MOONQ_MILLISECOND);
    }
}

static void await_job(struct subject *subject, struct store_claim *held, uint64_t number) {
    await_claim(subject, held);
    CHECK(held->job && !held->corrupt_field);
    CHECK_EQUAL(number, held->job->entry.id.sequence);
}

static void check_unfinished(struct subject *subject, size_t count) {
    if (!feature_is_in(FEATURE_COUNTS, subject->store->missing_features)) {
        CHECK_EQUAL(count, count_unfinished(subject, &(moonq_filter){0}));
    }
}

DELIVERY_TEST(delivers_each_job_of_each_queue_once_to_another_process) {
    enum { COUNT = 60 };
    struct enqueue_item items[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        items[i] = (struct enqueue_item){
            job_from(subject, i < COUNT / 2 ? "{'task': 'a'}" : "{'task': 'a', 'queue': 'other'}")};
    }
    CHECK_OK(try_put(subject, items, COUNT / 2));
    CHECK_OK(try_put(subject, items + COUNT / 2, COUNT / 2));
    act_as(subject, 1);
    check_unfinished(subject, COUNT);
    bool is_seen[COUNT + 1] = {0};
    for (size_t i = 0; i < COUNT; i++) {
        struct store_claim held = {0};
        await_claim(subject, &held);
        uint64_t number = held.job->entry.id.sequence;
        CHECK(number <= COUNT && !is_seen[number] && held.job->attempts == 1 && held.crash_count == 0);
        CHECK_TEXT(number <= COUNT / 2 ? "default" : "other", held.job->queue->name);
        is_seen[number] = true;
        succeed(subject, &held, 1);
    }
    CHECK(!claim(subject, &(struct store_claim){0}));
    check_unfinished(subject, 0);
}

DELIVERY_TEST(delivers_a_job_with_its_payload_and_options) {
    struct enqueue_item one = {
        job_from(subject, "{'task': 'a', 'payload': ['\\u0000', 9007199254740993], 'tag': 't', 'timeout': '7s'}")};
    moonq_job *sent = job_copy_fresh(one.job);
    CHECK_OK(try_put(subject, &one, 1));
    struct store_claim held = {0};
    await_job(subject, &held, 1);
    CHECK_EQUAL(sent->payload_size, held.job->payload_size);
    CHECK(memcmp(job_payload(sent).data, job_payload(held.job).data, sent->payload_size) == 0);
    CHECK_TEXT("t", job_tag(held.job));
    CHECK_EQUAL(SECONDS(7), job_options(held.job)->policy.timeout_ns);
    CHECK_EQUAL(sent->enqueued_ns, held.job->enqueued_ns);
    job_release(sent);
    succeed(subject, &held, 1);
}

DELIVERY_TEST(delivers_no_job_before_it_is_due) {
    int64_t due_ns = from_now(subject, MILLISECONDS(700));
    put(subject, "{'task': 'a', 'delay': '700ms'}");
    struct store_claim held = {0};
    await_job(subject, &held, 1);
    CHECK(from_now(subject, 0) >= due_ns);
    succeed(subject, &held, 1);
}

DELIVERY_TEST(delivers_a_retry_with_its_count_and_last_error) {
    put(subject, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(subject, &held, 1);
    int64_t started_ns = held.job->started_ns;
    struct decision retry = {MOONQ_STATE_SCHEDULED, from_now(subject, MILLISECONDS(200)), .is_retry = true};
    CHECK(settle(subject, (struct store_ack){&held, retry, job_result_format(MOONQ_KIND_PANIC, "here", "no")}));
    await_job(subject, &held, 1);
    CHECK(from_now(subject, 0) >= retry.due_ns && held.crash_count == 0);
    CHECK_EQUAL(2, held.job->attempts);
    CHECK_EQUAL(started_ns, held.job->started_ns);
    CHECK_TEXT("here", job_failure(held.job)->traceback.data);
    succeed(subject, &held, 1);
}

/* A broker counts each return as a delivery, and gives up after a number of those. */
DELIVERY_TEST(delivers_a_job_that_is_put_back_however_often) {
    put(subject, "{'task': 'a'}");
    struct store_claim held = {0};
    for (int i = 0; i < 20; i++) {
        await_job(subject, &held, 1);
        CHECK(held.job->attempts == 1 && held.crash_count == 0);
        CHECK(settle(subject,
                     (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, .refunds_attempt = true, .is_return = true}}));
    }
    await_job(subject, &held, 1);
    succeed(subject, &held, 1);
}

DELIVERY_TEST(delivers_the_follow_up_of_a_failure_and_the_job_itself_once_it_is_retried) {
    put(subject, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(subject, &held, 1);
    struct job_result *result = job_result_format(MOONQ_KIND_ERROR, NULL, "no");
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_FAILED}, result, job_from(subject, "{'task': 'b'}")}));
    await_job(subject, &held, 2);
    succeed(subject, &held, 1);
    order(subject, STORE_RETRY, 1);
    await_job(subject, &held, 1);
    CHECK(held.job->attempts == 1 && !job_failure(held.job));
    succeed(subject, &held, 1);
}

LEASE_TEST(delivers_to_no_one_else_while_a_claim_is_renewed) {
    put(subject, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(subject, &held, 1);
    for (int64_t until_ns = os_monotonic_ns() + MILLISECONDS(RENEWED_FOR_MS);
         subject->store->is_shared && os_monotonic_ns() < until_ns;) {
        act_as(subject, 1);
        CHECK(!claim(subject, &(struct store_claim){0}));
        act_as(subject, 0);
        CHECK_OK(
            exchange(subject,
                     (struct store_sync){.renewals = &(struct store_renewals){1, &(struct store_claim *){&held}, 1}})
                .request.code);
        platform_sleep(MILLISECONDS(50));
    }
    succeed(subject, &held, 1);
}

LEASE_TEST(delivers_again_what_a_process_has_left_unsettled_and_no_more) {
    struct store_claim held = {0};
    put(subject, "{'task': 'a'}");
    await_job(subject, &held, 1);
    succeed(subject, &held, 1);
    put(subject, "{'task': 'b'}");
    await_job(subject, &held, 2);
    if (subject->store->is_shared) {
        act_as(subject, 1);
        end_process(subject, 0);
        await_job(subject, &held, 2);
        CHECK_EQUAL(1, held.job->attempts);
    }
    succeed(subject, &held, 1);
    CHECK(!claim(subject, &held));
}

DELIVERY_TEST(delivers_the_child_that_a_job_makes_while_its_process_winds_down) {
    put(subject, "{'task': 'a'}");
    struct store_claim held = {0};
    await_job(subject, &held, 1);
    begin_shutdown(subject, PATIENCE_NS);
    CHECK_EQUAL(MOONQ_CLOSED, try_put(subject, &(struct enqueue_item){job_from(subject, "{'task': 'b'}")}, 1));
    CHECK_OK(try_put(subject, &(struct enqueue_item){job_from(subject, "{'task': 'c'}"), held.token}, 1));
    succeed(subject, &held, 1);
    act_as(subject, 1);
    await_job(subject, &held, 3);
    succeed(subject, &held, 1);
}

DELIVERY_TEST(delivers_a_job_with_a_feature_or_else_says_that_it_lacks_it) {
    static const char *const OPTIONS[] = {
        [FEATURE_PRIORITY] = "'priority': 1", [FEATURE_UNIQUE] = "'unique': 'u'", [FEATURE_KEY] = "'key': 'k'"};
    for (unsigned feature = 0; feature < sizeof OPTIONS / sizeof *OPTIONS; feature++) {
        char entry[64];
        snprintf(entry, sizeof entry, "{'task': 'a', %s}", OPTIONS[feature] ? OPTIONS[feature] : "'tag': 't'");
        bool is_lacking = feature_is_in((enum feature)feature, subject->store->missing_features);
        struct enqueue_item one = {job_from(subject, entry), .may_exist = feature == FEATURE_ID};
        CHECK_EQUAL(is_lacking ? MOONQ_UNSUPPORTED : MOONQ_OK, try_put(subject, &one, 1));
        struct store_claim held = {0};
        if (!is_lacking) {
            await_job(subject, &held, subject->last_id.sequence);
            succeed(subject, &held, 1);
        }
    }
}
