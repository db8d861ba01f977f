/* Jobs that follow others, and what an attempt can read: its inputs and its steps. */
#include "core/inputs.h"
#include "subject.h"

static const char KEEP_NO_DONE[] = "keep: {done: {count: 0}}";

/* Each is one byte of `expected`. */
static void check_inputs(struct subject *subject, const struct store_claim *held, const char *expected) {
    struct buffer value = {0};
    struct store_read read = {.kind = STORE_READ_INPUTS,
                              .attempt = {.token = held->token, .value = &value, .max_bytes = SIZE_MAX}};
    CHECK_EQUAL(MOONQ_OK, send_read(subject, read).request.code);
    struct slice rest = buffer_slice(&value);
    for (; *expected; expected++) {
        CHECK(rest.size > 0);
        struct slice input = inputs_take(&rest);
        CHECK(input.size == 1 && input.data[0] == *expected);
    }
    CHECK_EQUAL(0, rest.size);
    buffer_free(&value);
}

static void check_failed_by_dependency(struct subject *subject, uint64_t number) {
    moonq_job *job = find(subject, id_of(number));
    CHECK(job && job->state == MOONQ_STATE_FAILED && job_failure(job));
    CHECK_EQUAL(MOONQ_KIND_DEPENDENCY, job_failure(job)->kind);
    job_release(job);
}

static void run(struct subject *subject, uint64_t number, char result) {
    struct store_claim held = {0};
    start(subject, &held, number);
    succeed(subject, &held, result);
}

static void run_and_fail(struct subject *subject, uint64_t number) {
    struct store_claim held = {0};
    start(subject, &held, number);
    fail(subject, &held);
}

static void run_with_inputs(struct subject *subject, uint64_t number, const char *inputs) {
    struct store_claim held = {0};
    start(subject, &held, number);
    check_inputs(subject, &held, inputs);
    succeed(subject, &held, 0);
}

STORE_TEST_WITH(KEEP_NO_DONE, releases_a_job_after_all_dependencies_with_inputs_that_outlive_keep) {
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'b'}");
    put(subject, "{'task': 'c', 'after': ['2', '1', '2'], 'priority': 9}");
    run(subject, 1, 'a');
    CHECK_EQUAL(MOONQ_STATE_BLOCKED, state_of(subject, id_of(3)));
    run(subject, 2, 'b');
    CHECK_EQUAL(-1, state_of(subject, id_of(1)));
    run_with_inputs(subject, 3, "bab");
}

STORE_TEST(passes_a_failure_down_and_revives_the_chain_on_a_retry) {
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'b', 'after': ['1']}");
    put(subject, "{'task': 'c', 'after': ['2']}");
    run_and_fail(subject, 1);
    put(subject, "{'task': 'd', 'after': ['3']}");
    for (uint64_t number = 2; number <= 4; number++) {
        check_failed_by_dependency(subject, number);
    }
    CHECK_EQUAL(4, ask(subject, STORE_RETRY, &(moonq_filter){0}).bulk.count);
    CHECK_TEXT("abcd", run_all(subject));
}

STORE_TEST(passes_a_cancel_down_as_a_failure_but_not_up) {
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'b', 'after': ['1']}");
    put(subject, "{'task': 'c', 'after': ['2']}");
    order(subject, STORE_CANCEL, 2);
    check_failed_by_dependency(subject, 3);
    CHECK_TEXT("a", run_all(subject));
}

STORE_TEST(stores_a_workflow_whole_or_not_at_all) {
    struct enqueue_item items[2] = {0};
    items[0].job = job_from(subject, "{'task': 'a', 'unique': 'u', 'key': 'k'}");
    items[1].job = job_from(subject, "{'task': 'b', 'after': ['1', '99']}");
    CHECK_EQUAL(MOONQ_NOT_FOUND, try_put(subject, items, 2));
    CHECK_EQUAL(0, tally(subject).submitted);
    items[0] = (struct enqueue_item){job_from(subject, "{'task': 'c', 'unique': 'u', 'key': 'k'}")};
    items[1] = (struct enqueue_item){job_from(subject, "{'task': 'd', 'after': ['3'], 'priority': 1}")};
    CHECK_OK(try_put(subject, items, 2));
    CHECK_TEXT("cd", run_all(subject));
}

STORE_TEST_WITH(KEEP_NO_DONE, gathers_inputs_for_a_failed_job_that_may_be_retried) {
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'b'}");
    put(subject, "{'task': 'c', 'after': ['1']}");
    run_and_fail(subject, 1);
    put(subject, "{'task': 'd', 'after': ['1', '2']}");
    run(subject, 2, 'b');
    order(subject, STORE_RETRY, 1);
    run(subject, 1, 'a');
    CHECK_EQUAL(2, ask(subject, STORE_RETRY, &(moonq_filter){0}).bulk.count);
    run_with_inputs(subject, 3, "a");
    run_with_inputs(subject, 4, "ab");
}

STORE_TEST(keeps_the_delay_of_a_dependant_that_is_retried) {
    put(subject, "{'task': 'a'}");
    put(subject, "{'task': 'b', 'after': ['1'], 'delay': '1m'}");
    run_and_fail(subject, 1);
    CHECK_EQUAL(2, ask(subject, STORE_RETRY, &(moonq_filter){0}).bulk.count);
    CHECK_TEXT("a", run_all(subject));
    clock_advance(&subject->clock, SECONDS(60));
    CHECK_TEXT("b", run_all(subject));
}

static moonq_code write_step(struct subject *subject, uint64_t token, const char *name, char byte) {
    struct buffer value = {0};
    buffer_append(&value, &byte, 1);
    struct store_command command = {.kind = STORE_WRITE_STEP, .step = {token, &value, name}};
    moonq_code code = send_command(subject, command).request.code;
    buffer_free(&value);
    return code;
}

static moonq_code read_step(struct subject *subject, uint64_t token, const char *name, char *byte) {
    struct buffer value = {0};
    struct store_read read = {.kind = STORE_READ_STEP, .attempt = {token, &value, name}};
    moonq_code code = send_read(subject, read).request.code;
    if (value.size == 1) {
        *byte = value.data[0];
    }
    buffer_free(&value);
    return code;
}

STORE_TEST(keeps_a_step_through_retries_for_its_own_job_and_attempt_alone) {
    struct store_claim held = {0};
    char seen = 0;
    put(subject, "{'task': 'a'}");
    start(subject, &held, 1);
    uint64_t spent = held.token;
    CHECK_EQUAL(MOONQ_OK, write_step(subject, spent, "charge", 'x'));
    retry_later(subject, &held, 0);
    run_and_fail(subject, 1);
    order(subject, STORE_RETRY, 1);
    start(subject, &held, 1);
    CHECK_EQUAL(MOONQ_CLOSED, write_step(subject, spent, "charge", 'y'));
    CHECK_EQUAL(MOONQ_NOT_FOUND, read_step(subject, held.token, "notify", &seen));
    CHECK_EQUAL(MOONQ_OK, read_step(subject, held.token, "charge", &seen));
    CHECK_EQUAL('x', seen);
    succeed(subject, &held, 0);
    put(subject, "{'task': 'a'}");
    start(subject, &held, 2);
    CHECK_EQUAL(MOONQ_NOT_FOUND, read_step(subject, held.token, "charge", &seen));
    succeed(subject, &held, 0);
}
