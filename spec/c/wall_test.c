/* Steps of the wall clock, as when an operator or NTP sets it. */
#include "api/api.h"
#include "host.h"

static const int64_t HOUR_NS = SECONDS(3600);

static void step_wall(moonq_runtime *runtime, int64_t step_ns) {
    atomic_fetch_add(&runtime->engine->env.clock.wall_offset_ns, step_ns);
}

static moonq_runtime *open_inline(const char *yaml) {
    moonq_config *config = host_config(yaml);
    moonq_config_use_test_runner(config, TEST_CLOCK_START);
    return host_open(config);
}

static uint64_t succeeded_after(moonq_runtime *runtime, int64_t duration_ns) {
    moonq_stats *stats;
    CHECK_OK(moonq_advance(runtime, duration_ns, &failure));
    CHECK_OK(moonq_read_stats(runtime, &stats, &failure));
    uint64_t count = moonq_stats_count(stats, MOONQ_COUNT_SUCCEEDED);
    moonq_stats_free(stats);
    return count;
}

TEST(fires_one_tick_for_a_leap_forward) {
    moonq_runtime *runtime = open_inline("schedules: {it: {cron: '* * * * *', task: echo, overlap: true}}");
    CHECK_EQUAL(2, succeeded_after(runtime, SECONDS(120)));
    step_wall(runtime, 1000 * HOUR_NS);
    CHECK_EQUAL(3, succeeded_after(runtime, SECONDS(1)));
    CHECK_EQUAL(4, succeeded_after(runtime, SECONDS(59)));
    moonq_free(runtime);
}

TEST(repeats_no_tick_after_a_leap_back) {
    moonq_runtime *runtime = open_inline("schedules: {it: {cron: '* * * * *', task: echo, overlap: true}}");
    CHECK_EQUAL(60, succeeded_after(runtime, HOUR_NS));
    step_wall(runtime, -HOUR_NS / 2);
    CHECK_EQUAL(60, succeeded_after(runtime, HOUR_NS / 2));
    CHECK_EQUAL(61, succeeded_after(runtime, SECONDS(60)));
    moonq_free(runtime);
}

TEST(keeps_to_a_rate_over_leaps_of_the_wall_clock) {
    moonq_runtime *runtime = open_inline("queues: {default: {rate: 2/1m}}");
    for (int i = 0; i < 9; i++) {
        moonq_future_release(host_submit(runtime, "{'task': 'echo'}"));
    }
    CHECK_EQUAL(2, succeeded_after(runtime, 0));
    step_wall(runtime, HOUR_NS);
    CHECK_EQUAL(2, succeeded_after(runtime, SECONDS(59)));
    step_wall(runtime, -2 * HOUR_NS);
    CHECK_EQUAL(4, succeeded_after(runtime, SECONDS(1)));
    moonq_free(runtime);
}

TEST(times_nothing_out_for_a_leap_forward) {
    moonq_runtime *runtime = host_open_with_test_clock("defaults: {timeout: 1m}");
    moonq_future *future = host_submit(runtime, "{'task': 'nap', 'payload': '2h'}");
    moonq_job_release(host_await(runtime, future, MOONQ_STATE_RUNNING, 1));
    step_wall(runtime, HOUR_NS);
    CHECK_OK(moonq_advance(runtime, SECONDS(59), &failure));
    moonq_job_release(host_await(runtime, future, MOONQ_STATE_RUNNING, 1));
    CHECK_OK(moonq_advance(runtime, SECONDS(1), &failure));
    const moonq_job *job = host_outcome(future);
    CHECK_EQUAL(MOONQ_KIND_TIMEOUT, moonq_job_error_kind(job));
    CHECK_EQUAL(TEST_CLOCK_START + HOUR_NS + SECONDS(60), moonq_job_finished_at(job));
    moonq_future_release(future);
    moonq_free(runtime);
}
