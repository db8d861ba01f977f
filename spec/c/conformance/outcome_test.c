/* What settling, cancelling, retrying, keeping and winding down do to a job. */
#include "subject.h"

#include <stdlib.h>

static struct job_result *error_report(void) {
    return job_result_format(MOONQ_KIND_ERROR, "where", "what");
}

static struct job_id put_and_claim(struct subject *subject, const char *entry, struct store_claim *held) {
    struct job_id id = put(subject, entry);
    CHECK(claim(subject, held) && id_equals(id, held->job->entry.id));
    return id;
}

static void report_progress(struct subject *subject, uint64_t token, double fraction) {
    struct store_progress update = {token, progress_new(fraction, slice_of("note"))};
    exchange(subject, (struct store_sync){.progress = &update, .progress_count = 1});
}

STORE_TEST(keeps_payloads_and_results_byte_for_byte) {
    struct store_claim held = {0};
    struct job_id id = put_and_claim(subject, "{'task': 'a', 'payload': [9007199254740993, [], null]}", &held);
    struct slice result = {"\xC4\x02\x00\xFF", 4};
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}, job_result_success(result)}));
    moonq_job *job = find(subject, id);
    CHECK(job->payload_size == 12 && memcmp(job_payload(job).data, "\x93\xCF\x00\x20\0\0\0\0\0\x01\x90\xC0", 12) == 0);
    CHECK(job->result->value.size == 4 && memcmp(job->result->value.data, result.data, 4) == 0);
    job_release(job);
}

STORE_TEST(shows_the_last_error_while_a_retry_waits_and_drops_it_on_success) {
    struct store_claim held = {0};
    struct job_id id = put_and_claim(subject, "{'task': 'a'}", &held);
    CHECK(settle(subject,
                 (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, from_now(subject, 5), true}, error_report()}));
    moonq_job *waiting = find(subject, id);
    clock_advance(&subject->clock, 5);
    CHECK_TEXT("a", run_all(subject));
    moonq_job *done = find(subject, id);
    CHECK(waiting->state == MOONQ_STATE_SCHEDULED && waiting->attempts == 1);
    CHECK_TEXT("what", job_failure(waiting)->message.data);
    CHECK(done->attempts == 2 && !job_failure(done) && done->finished_ns == done->started_ns + 5);
    CHECK_EQUAL(1, tally(subject).retried);
    job_release(waiting);
    job_release(done);
}

STORE_TEST(puts_a_job_back_without_using_an_attempt) {
    struct store_claim held = {0};
    put_and_claim(subject, "{'task': 'a'}", &held);
    CHECK(settle(subject,
                 (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, from_now(subject, 0), .refunds_attempt = true}}));
    CHECK(claim(subject, &held) && held.job->attempts == 1);
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
    CHECK_EQUAL(0, tally(subject).retried);
}

STORE_TEST(lets_no_spent_claim_change_a_job) {
    struct store_claim held = {0};
    struct job_id id = put_and_claim(subject, "{'task': 'a'}", &held);
    report_progress(subject, held.token, 0.25);
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
    report_progress(subject, held.token, 0.75);
    CHECK(!settle(subject, (struct store_ack){
                               &held, {MOONQ_STATE_SCHEDULED}, error_report(), job_from(subject, "{'task': 'b'}")}));
    moonq_job *job = find(subject, id);
    CHECK(job->state == MOONQ_STATE_DONE && job->result->progress->fraction == 0.25);
    CHECK_EQUAL(1, tally(subject).submitted);
    job_release(job);
}

STORE_TEST(makes_a_cancel_final_whatever_the_decision) {
    struct store_claim held = {0};
    struct job_id id = put_and_claim(subject, "{'task': 'a'}", &held);
    CHECK_EQUAL(1, ask(subject, STORE_CANCEL, &(moonq_filter){.has_id = true, .id = id}).bulk.count);
    CHECK(held.cancelled && subject->signals[STORE_CLAIM_REVOKED] > 0);
    CHECK_EQUAL(MOONQ_STATE_RUNNING, state_of(subject, id));
    CHECK(settle(subject,
                 (struct store_ack){&held, {MOONQ_STATE_SCHEDULED, from_now(subject, 0), true}, error_report()}));
    CHECK_EQUAL(MOONQ_STATE_CANCELLED, state_of(subject, id));
    CHECK_EQUAL(0, ask(subject, STORE_RETRY, &(moonq_filter){0}).bulk.count);
    CHECK_TEXT("", run_all(subject));
}

STORE_TEST(refuses_the_children_of_a_job_from_the_moment_that_it_is_cancelled) {
    struct store_claim held = {0};
    put_and_claim(subject, "{'task': 'a', 'tag': 'gone'}", &held);
    const char *child = "{'task': 'b', 'tag': 'gone'}";
    CHECK_OK(try_put(subject, &(struct enqueue_item){job_from(subject, child), held.token}, 1));
    CHECK_EQUAL(2, ask(subject, STORE_CANCEL, &(moonq_filter){.tag = "gone"}).bulk.count);
    CHECK_EQUAL(MOONQ_CLOSED, try_put(subject, &(struct enqueue_item){job_from(subject, child), held.token}, 1));
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
    CHECK_TEXT("", run_all(subject));
}

STORE_TEST(cancels_waiting_jobs_by_tag_and_leaves_the_rest_in_order) {
    put(subject, "{'task': 'a'}");
    for (int i = 0; i < 300; i++) {
        put(subject, "{'task': 'x', 'tag': 'gone'}");
        put(subject, "{'task': 'x', 'tag': 'gone', 'priority': 1}");
        put(subject, "{'task': 'x', 'tag': 'gone', 'delay': '1s'}");
    }
    put(subject, "{'task': 'b', 'tag': 'kept'}");
    put(subject, "{'task': 'c', 'delay': '2s'}");
    CHECK_EQUAL(900, count_unfinished(subject, &(moonq_filter){.tag = "gone"}));
    CHECK_EQUAL(900, ask(subject, STORE_CANCEL, &(moonq_filter){.tag = "gone"}).bulk.count);
    clock_advance(&subject->clock, SECONDS(2));
    CHECK_TEXT("abc", run_all(subject));
}

STORE_TEST(puts_a_follow_up_in_the_same_step_even_into_a_full_queue) {
    struct store_claim held = {0};
    put_and_claim(subject, "{'task': 'a'}", &held);
    put(subject, "{'task': 's', 'queue': 'small'}");
    put(subject, "{'task': 's', 'queue': 'small'}");
    moonq_job *handler = job_from(subject, "{'task': 'h', 'queue': 'small'}");
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_FAILED}, error_report(), handler}));
    CHECK_TEXT("ssh", run_all(subject));
}

STORE_TEST(runs_a_failed_job_again_from_its_first_attempt) {
    struct store_claim held = {0};
    struct job_id id = put_and_claim(subject, "{'task': 'a'}", &held);
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_FAILED}, error_report()}));
    moonq_job *failed = find(subject, id);
    CHECK_EQUAL(1, ask(subject, STORE_RETRY, &(moonq_filter){.task = "a"}).bulk.count);
    CHECK(claim(subject, &held) && id_equals(id, held.job->entry.id) && held.job->attempts == 1);
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
    CHECK_EQUAL(MOONQ_STATE_FAILED, failed->state);
    CHECK_EQUAL(0, tally(subject).queues[0].jobs[MOONQ_STATE_FAILED]);
    job_release(failed);
}

STORE_TEST(trims_by_count_and_by_age_until_nothing_is_left) {
    struct job_id first = put(subject, "{'task': 'a'}");
    for (int i = 0; i < 3; i++) {
        put(subject, "{'task': 'a'}");
    }
    run_all(subject);
    CHECK_EQUAL(-1, state_of(subject, first));
    struct job_list listed = list_matches(subject, &(moonq_filter){0}).list.found;
    CHECK_EQUAL(3, listed.count);
    for (size_t i = 0; i < listed.count; i++) {
        CHECK_EQUAL(first.sequence + 1 + i, listed.jobs[i]->entry.id.sequence);
        job_release(listed.jobs[i]);
    }
    free(listed.jobs);
    clock_advance(&subject->clock, SECONDS(3600));
    CHECK_EQUAL(0, tally(subject).queues[0].jobs[MOONQ_STATE_DONE]);
    CHECK_EQUAL(-1, state_of(subject, subject->last_id));
}

STORE_TEST(purges_all_but_running_jobs_and_announces_those_that_waited) {
    struct store_claim held = {0};
    put(subject, "{'task': 'a'}");
    run_all(subject);
    struct job_id running = put_and_claim(subject, "{'task': 'a'}", &held);
    struct enqueue_item waiting[1500];
    for (int i = 0; i < 1500; i++) {
        waiting[i] = (struct enqueue_item){job_from(subject, i % 2 ? "{'task': 'a'}" : "{'task': 'a', 'delay': '1s'}")};
    }
    CHECK_OK(try_put(subject, waiting, 1500));
    put(subject, "{'task': 'b'}");
    CHECK_EQUAL(1501, ask(subject, STORE_PURGE, &(moonq_filter){.task = "a"}).bulk.count);
    CHECK_EQUAL(1500, tally(subject).cancelled);
    CHECK_EQUAL(0, subject->queues[0].jobs[MOONQ_STATE_CANCELLED] + subject->queues[0].jobs[MOONQ_STATE_DONE]);
    CHECK_EQUAL(MOONQ_STATE_RUNNING, state_of(subject, running));
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
    clock_advance(&subject->clock, SECONDS(1));
    CHECK_TEXT("b", run_all(subject));
}

STORE_TEST(lists_a_page_at_a_time_even_if_the_last_job_listed_has_gone) {
    struct job_id ids[] = {put(subject, "{'task': 'a'}"), put(subject, "{'task': 'a'}"), put(subject, "{'task': 'a'}")};
    struct store_read read = {{clock_now(&subject->clock)}, STORE_LIST, .list = {&(moonq_filter){0}, {.limit = 1}}};
    for (size_t i = 0; i < 3; i++) {
        CHECK_OK(store_read_and_wait(subject->store, &read));
        CHECK(read.list.found.count == 1 && id_equals(ids[i], read.list.found.jobs[0]->entry.id));
        moonq_jobs_free((const moonq_job **)read.list.found.jobs);
        ask(subject, i == 1 ? STORE_PURGE : STORE_CANCEL, &(moonq_filter){.has_id = true, .id = ids[i]});
    }
}

STORE_TEST(takes_only_jobs_from_tasks_while_it_winds_down) {
    struct store_claim held = {0};
    put_and_claim(subject, "{'task': 'a'}", &held);
    begin_shutdown(subject, SECONDS(10));
    CHECK(subject->signals[STORE_NOTHING_TO_START] > 0);
    CHECK_EQUAL(MOONQ_CLOSED, try_put(subject, &(struct enqueue_item){job_from(subject, "{'task': 'b'}")}, 1));
    CHECK_OK(try_put(subject, &(struct enqueue_item){job_from(subject, "{'task': 'c'}"), .parent = held.token}, 1));
    begin_shutdown(subject, 0);
    CHECK_TEXT("", run_all(subject));
    CHECK_EQUAL(0, subject->signals[STORE_SHUTDOWN_COMPLETE]);
    CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
    CHECK(subject->signals[STORE_SHUTDOWN_COMPLETE] > 0);
}
