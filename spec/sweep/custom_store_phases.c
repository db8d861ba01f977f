#include "custom_store_phases.h"

#include "custom_store.h"
#include "expect.h"
#include "faults.h"
#include "fixture.h"
#include "phases.h"
#include "tracker.h"

#include <stdatomic.h>
#include <string.h>

enum { MOST_SUCCESSES = 64, LONGEST_MARK = 64, WIDTH = 400 };

static const char IDLE[] = "workers: 0";
static const char JUNK[] = "no job";

static const struct job_spec SUCCEED = {"{'task': 'succeed', 'payload': {'list': [1, 2.5, 'three']}, 'timeout': '1m'}"};
static const struct job_spec DOOMED = {"{'task': 'doomed'}"};

/* The task and the tag of each, as a message has them. */
static char successes[MOST_SUCCESSES][LONGEST_MARK];
static _Atomic int success_count;
static _Atomic bool has_job_begun;

/* ---- Tasks ---- */

static void succeed(void *user, moonq_context *context) {
    (void)user;
    const char *tag = moonq_context_tag(context);
    int index = success_count++;
    EXPECT(index < MOST_SUCCESSES);
    snprintf(successes[index], LONGEST_MARK, "\"task\":\"%s\",\"tag\":\"%s\"", moonq_context_task(context),
             tag ? tag : "");
}

static void fail_task(void *user, moonq_context *context) {
    if (moonq_context_attempt(context) == 1) {
        moonq_context_fail(context, "again", 0);
    } else {
        succeed(user, context);
    }
}

static void await_extension(void *user, moonq_context *context) {
    has_job_begun = true;
    while (custom_store_extensions() == 0 && moonq_context_sleep(context, MOONQ_MILLISECOND)) {
    }
    if (moonq_context_cancelled(context)) {
        moonq_context_snooze(context, 0);
    } else {
        succeed(user, context);
    }
}

bool custom_store_configure(moonq_config *config) {
    return TRY(moonq_config_add_store(config, "custom", &CUSTOM_STORE_METHODS, NULL, &failure)) &&
           TRY(moonq_config_add_task(config, "succeed", succeed, NULL, &failure)) &&
           TRY(moonq_config_add_task(config, "foreign", succeed, NULL, &failure)) &&
           TRY(moonq_config_add_task(config, "mourn", succeed, NULL, &failure)) &&
           TRY(moonq_config_add_task(config, "stumble", fail_task, NULL, &failure)) &&
           TRY(moonq_config_add_task(config, "await_extension", await_extension, NULL, &failure));
}

/* ---- Accounting ---- */

static bool contains(const char *text, const char *part) {
    return strstr(text, part);
}

/* An on_failure job inherits its tag. */
static bool is_enqueued_with(const char *text, const char *tag) {
    char mark[LONGEST_MARK];
    snprintf(mark, sizeof mark, "\"tag\":\"%s\"", tag);
    return contains(text, mark) && !contains(text, "\"task\":\"mourn\"");
}

static int count_jobs(bool (*passes)(const char *text, const char *wanted), const char *wanted) {
    int count = custom_store_count(passes, wanted);
    for (int i = 0; i < success_count; i++) {
        count += passes(successes[i], wanted);
    }
    return count;
}

static int count_copies(const char *tag) {
    return count_jobs(is_enqueued_with, tag);
}

/* A job runs again if its claim is released before the store has taken its ack. */
static int count_without_repeats(const char *tag) {
    return count_copies(tag) > 0;
}

static void begin(void) {
    custom_store_empty();
    success_count = 0;
    has_job_begun = false;
}

static void drain(void) {
    RETRY_UNTIL_OK(moonq_resize(runtime, 1, &failure))
    RETRY_UNTIL_OK(moonq_drain(runtime, NULL, TEST_TIMEOUT, &failure))
}

static void finish(int (*count)(const char *tag)) {
    faults_end();
    drain();
    tracker_close(TEST_TIMEOUT);
    tracker_check_tags(count);
    EXPECT(custom_store_count(contains, "damaged") == 0);
}

static void await_job(void) {
    while (!has_job_begun) {
        fixture_pause();
    }
}

/* ---- The phases ---- */

void custom_phase_open(void) {
    begin();
    fixture_open(IDLE);
    tracker_enqueue_stored(SUCCEED);
    tracker_close(TEST_TIMEOUT);
    faults_begin();
    bool is_open = fixture_try_open("{}");
    faults_end();
    if (!is_open) {
        fixture_open("{}");
    }
    finish(count_copies);
}

void custom_phase_enqueue(void) {
    begin();
    fixture_open(IDLE);
    faults_begin();
    tracker_enqueue(BY_SUBMIT, SUCCEED);
    tracker_enqueue(BY_ENQUEUE_ASYNC, (struct job_spec){"{'task': 'succeed', 'delay': '1ms'}"});
    tracker_enqueue(BY_ENQUEUE, SUCCEED);
    tracker_enqueue_many((struct job_spec[]){SUCCEED, DOOMED, SUCCEED}, 3);
    finish(count_copies);
}

/* A job with a member that moonq ignores, which has more items than the first block of a MessagePack arena holds. */
static void add_wide_message(void) {
    char json[2 * WIDTH + 128];
    char *end =
        json + sprintf(json, "{\"moonq\":1,\"id\":\"%026d\",\"task\":\"succeed\",\"tag\":\"wide\",\"more\":[0", 1);
    for (int i = 0; i < WIDTH; i++) {
        end = stpcpy(end, ",0");
    }
    stpcpy(end, "]}");
    char *packed;
    size_t size;
    EXPECT(moonq_convert(moonq_json(json), MOONQ_MSGPACK, &packed, &size, NULL) == MOONQ_OK);
    custom_store_add_message("default", packed, size);
    free(packed);
}

void custom_phase_run(void) {
    static const char FOREIGN[] = "{\"task\":\"foreign\",\"payload\":[1]}";
    begin();
    custom_store_add_message("default", FOREIGN, strlen(FOREIGN));
    custom_store_add_message("default", JUNK, strlen(JUNK));
    add_wide_message();
    fixture_open(IDLE);
    tracker_enqueue_stored(SUCCEED);
    tracker_enqueue_stored((struct job_spec){"{'task': 'stumble', 'retry': {'count': 3}}"});
    tracker_enqueue_stored((struct job_spec){"{'task': 'doomed', 'on_failure': 'mourn'}"});
    faults_begin();
    if (TRY(moonq_resize(runtime, 1, &failure))) {
        tracker_await();
    }
    finish(count_copies);
    EXPECT(count_jobs(contains, "\"task\":\"foreign\"") == 1);
    /* Without memory to make an on_failure job, the engine only logs that. */
    int mourners = count_jobs(contains, "\"task\":\"mourn\"");
    EXPECT(mourners == 1 || (mourners == 0 && faults_were_injected()));
    EXPECT(count_copies("wide") == 1);
    EXPECT(custom_store_count(contains, "\"more\"") == 0);
    EXPECT(custom_store_count(contains, JUNK) == 1);
}

void custom_phase_extend(void) {
    begin();
    fixture_open("limits: {lease: 200ms}");
    tracker_enqueue_stored((struct job_spec){"{'task': 'await_extension'}"});
    await_job();
    faults_begin();
    tracker_await();
    finish(count_without_repeats);
}

static void retry_task(const char *task) {
    size_t count;
    moonq_filter *filter = moonq_filter_new();
    if (fixture_check_allocated(filter) && TRY(moonq_filter_set(filter, "task", task, &failure)) &&
        TRY(moonq_retry_matching(runtime, filter, &count, &failure))) {
        EXPECT(count == 1);
    }
    moonq_filter_free(filter);
}

void custom_phase_retry(void) {
    begin();
    custom_store_add_message(MOONQ_DEAD_LETTERS, JUNK, strlen(JUNK));
    fixture_open("{}");
    tracker_enqueue_stored((struct job_spec){"{'task': 'panic'}"});
    const char *id = tracker_enqueue_stored(DOOMED);
    drain();
    RETRY_UNTIL_OK(moonq_resize(runtime, 0, &failure))
    faults_begin();
    TRY(moonq_retry(runtime, id, &failure));
    retry_task("panic");
    finish(count_copies);
    EXPECT(custom_store_count(contains, JUNK) == 1);
}

void custom_phase_reload(void) {
    begin();
    fixture_open("{}");
    faults_begin();
    tracker_enqueue(BY_SUBMIT, SUCCEED);
    try_reload("workers: 2");
    tracker_enqueue(BY_SUBMIT, SUCCEED);
    tracker_await();
    finish(count_copies);
}

void custom_phase_close(void) {
    begin();
    fixture_open("{}");
    tracker_enqueue_stored((struct job_spec){"{'task': 'succeed', 'delay': '1h'}"});
    tracker_enqueue_stored((struct job_spec){"{'task': 'await_extension'}"});
    tracker_enqueue_stored(SUCCEED);
    await_job();
    faults_begin();
    tracker_enqueue(BY_SUBMIT, SUCCEED);
    tracker_enqueue(BY_ENQUEUE_ASYNC, SUCCEED);
    tracker_close(0);
    faults_end();
    tracker_check_tags(count_without_repeats);
}
