/* What a host's own server would call. The built-in one, and so the specs of its routes, use the rest. */
#include "host.h"
#include "moonq_monitor.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

static bool rings_within(int wakeup, int64_t wait_ns) {
    return poll(&(struct pollfd){wakeup, POLLIN}, 1, (int)(wait_ns / MOONQ_MILLISECOND)) == 1 &&
           eventfd_read(wakeup, &(eventfd_t){0}) == 0;
}

TEST(signals_the_end_of_a_job_unless_its_future_has_been_released) {
    moonq_runtime *runtime = host_open_with_test_clock("");
    int wakeup = eventfd(0, 0);
    moonq_future *released = host_submit(runtime, "{'task': 'echo', 'delay': '1s'}");
    moonq_future *held = host_submit(runtime, "{'task': 'echo', 'delay': '1h'}");
    CHECK_OK(moonq_future_wait_stored(held, &failure));
    CHECK_OK(moonq_future_signal(released, wakeup, &failure));
    CHECK_OK(moonq_future_signal(held, wakeup, &failure));
    moonq_future_release(released);
    CHECK_OK(moonq_advance(runtime, SECONDS(1), &failure));
    moonq_future *later = host_submit(runtime, "{'task': 'echo'}");
    host_outcome(later);
    CHECK(!rings_within(wakeup, 0));
    CHECK_OK(moonq_future_signal(later, wakeup, &failure));
    CHECK(rings_within(wakeup, 0));
    CHECK_OK(moonq_future_cancel(held, &failure));
    CHECK(rings_within(wakeup, PATIENCE));
    moonq_future_release(later);
    moonq_future_release(held);
    moonq_free(runtime);
    close(wakeup);
}

TEST(browses_for_one_id_and_refuses_a_limit_of_none) {
    moonq_runtime *runtime = host_open(host_config("workers: 0"));
    moonq_future *future = host_submit(runtime, "{'task': 'echo'}");
    moonq_filter *filter = moonq_filter_new();
    const moonq_job **jobs;
    char id[MOONQ_ID_SIZE];
    char cursor[MOONQ_CURSOR_SIZE] = "";
    moonq_future_id(future, id);
    CHECK_OK(moonq_filter_set(filter, "id", id, &failure));
    CHECK_OK(moonq_browse_jobs(runtime, filter, MOONQ_BY_STATE, cursor, 2, &jobs, &failure));
    CHECK(jobs[0] && !jobs[1] && cursor[0] == '\0');
    moonq_jobs_free(jobs);
    CHECK_EQUAL(MOONQ_INVALID, moonq_browse_jobs(runtime, NULL, MOONQ_BY_AGE, cursor, 0, &jobs, &failure));
    CHECK_EQUAL(MOONQ_UNAVAILABLE, moonq_health(runtime, &failure));
    CHECK_TEXT("the runtime has no workers", failure.message);
    moonq_filter_free(filter);
    moonq_future_release(future);
    moonq_free(runtime);
}

/* Stores hold such ids, so a repeat across an upgrade depends on this. */
TEST(derives_the_same_id_from_an_idempotency_key_in_every_release) {
    moonq_runtime *runtime = host_open(host_config(""));
    moonq_request *request = moonq_request_new();
    char id[MOONQ_ID_SIZE];
    CHECK_OK(moonq_request_set_task(request, "echo", &failure));
    CHECK_OK(moonq_request_set_idempotency_key(request, runtime, "0 a", 0, &failure));
    CHECK_OK(moonq_enqueue(runtime, request, id, &failure));
    CHECK_TEXT("9zdqtrjmgpzybcetrbmyb5xam1", id);
    moonq_request_free(request);
    moonq_free(runtime);
}

TEST(writes_a_time_with_a_fraction_only_if_it_has_one) {
    char text[MOONQ_TIME_SIZE];
    CHECK_TEXT("2027-01-15T08:00:00Z", moonq_format_time(TEST_CLOCK_START + 999, text));
    CHECK_TEXT("2027-01-15T08:00:00.010000Z", moonq_format_time(TEST_CLOCK_START + 10 * MOONQ_MILLISECOND, text));
    CHECK_TEXT("1970-01-01T00:00:00Z", moonq_format_time(INT64_MIN, text));
    CHECK_TEXT("2262-04-11T23:47:16.854775Z", moonq_format_time(MOONQ_FOREVER, text));
}

TEST(writes_the_schedules_as_json) {
    moonq_runtime *runtime = host_open_with_test_clock("schedules: {'a\"b': {every: 1h, task: echo}}");
    moonq_schedules *schedules;
    char *text;
    CHECK_OK(moonq_read_schedules(runtime, &schedules, &failure));
    CHECK_OK(moonq_schedules_json(schedules, TEST_CLOCK_START, 2, &text, &failure));
    CHECK_TEXT("{\"schedules\":[{\"name\":\"a\\\"b\",\"next\":[\"2027-01-15T09:00:00Z\",\"2027-01-15T10:00:00Z\"],"
               "\"rule\":\"every 1h\",\"task\":\"echo\",\"zone\":\"UTC\"}]}",
               text);
    free(text);
    CHECK_EQUAL(MOONQ_INVALID, moonq_schedules_json(NULL, 0, 1, &text, &failure));
    moonq_schedules_free(schedules);
    moonq_free(runtime);
}
