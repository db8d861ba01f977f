#include "tracker.h"

#include "expect.h"
#include "faults.h"
#include "fixture.h"

#include <string.h>

enum { MOST_ENTRIES = 64, LARGEST_BATCH = 8, LONGEST_TEXT = 512, TAG_SIZE = 8 };

static const int64_t POLL_NS = 20 * MOONQ_MILLISECOND;

enum acceptance { REFUSED, UNSURE, ACCEPTED };

/* One tracked job. The job's tag is the entry's index. */
struct entry {
    struct job_spec spec;
    enum acceptance acceptance;
    char id[MOONQ_ID_SIZE];
    moonq_future *future;
    int callbacks_due;
    int observations;
    const struct entry *batch; /* the first entry of the batch that this job was enqueued in */
    int copies;
};

static struct entry entries[MOST_ENTRIES];
static size_t entry_count;
static bool is_observing; /* and no poll has said that a job was missed */

void tracker_begin(void) {
    entry_count = 0;
    is_observing = false;
}

static const char *requote(const char *text, char requoted[LONGEST_TEXT]) {
    EXPECT(snprintf(requoted, LONGEST_TEXT, "%s", text) < LONGEST_TEXT);
    for (char *quote = requoted; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    return requoted;
}

static bool matches(const char *result, const char *pattern) {
    char expected[LONGEST_TEXT];
    const char *rest = strstr(requote(pattern, expected), "...");
    return strncmp(result, expected, rest ? (size_t)(rest - expected) : LONGEST_TEXT) == 0;
}

static const char *write_tag(const struct entry *entry, char tag[TAG_SIZE]) {
    snprintf(tag, TAG_SIZE, "%d", (int)(entry - entries));
    return tag;
}

/* NULL for a job that a task or a schedule has made. */
static struct entry *entry_of(const moonq_job *job) {
    const char *tag = moonq_job_tag(job);
    return tag && !moonq_job_is_child(job) ? &entries[strtol(tag, NULL, 10)] : NULL;
}

/* ---- Callbacks ---- */

static void check_outcome(const struct entry *entry, const moonq_job *job) {
    moonq_state state = moonq_job_state(job);
    const char *message = moonq_job_error_message(job);
    EXPECT(state >= MOONQ_STATE_DONE);
    EXPECT(state != MOONQ_STATE_FAILED || moonq_job_error_kind(job) != MOONQ_KIND_NONE);
    EXPECT(state <= MOONQ_STATE_CANCELLED || moonq_job_refusal(job) != MOONQ_OK);
    if (state == MOONQ_STATE_FAILED && entry->spec.result && !faults_were_injected() && !fixture->is_durable) {
        FAIL("%s has failed without a fault: %s", entry->spec.entry, message);
    }
    if (message && (strstr(message, "ended by signal") || strstr(message, "damaged") || strstr(message, "corrupt") ||
                    strstr(message, "wrong:"))) {
        FAIL("%s has failed: %s", entry->spec.entry, message);
    }
    char *result;
    if (state == MOONQ_STATE_DONE && TRY(moonq_convert(moonq_job_result(job), MOONQ_JSON, &result, NULL, &failure))) {
        if (!entry->spec.result || !matches(result, entry->spec.result)) {
            FAIL("%s gave %s", entry->spec.entry, result);
        }
        free(result);
    }
}

static enum acceptance acceptance_of(moonq_code code) {
    return code == MOONQ_OK ? ACCEPTED : code == MOONQ_UNKNOWN ? UNSURE : REFUSED;
}

static void on_outcome(void *user, const moonq_job *job) {
    struct entry *entry = user;
    entry->callbacks_due--;
    entry->acceptance = moonq_job_state(job) == MOONQ_STATE_REJECTED ? acceptance_of(moonq_job_refusal(job)) : ACCEPTED;
    check_outcome(entry, job);
}

static void on_stored(void *user, const char *id, moonq_code code, const char *message) {
    struct entry *entry = user;
    EXPECT(code ? message && message[0] : id && id[0]);
    entry->callbacks_due--;
    entry->acceptance = acceptance_of(code);
}

static void observe(void *user, const moonq_job *job) {
    (void)user;
    struct entry *entry = entry_of(job);
    if (entry) {
        entry->observations++;
    }
}

void tracker_observe(void) {
    is_observing = TRY(moonq_on_finish(runtime, observe, NULL, &failure));
}

void tracker_poll(void) {
    is_observing &= TRY(moonq_poll(runtime, MOONQ_FOREVER, NULL, &failure));
}

/* ---- Enqueueing ---- */

static struct entry *add_entry(struct job_spec spec) {
    EXPECT(entry_count < MOST_ENTRIES);
    entries[entry_count] = (struct entry){spec, REFUSED};
    return &entries[entry_count++];
}

static moonq_request *make_request(const struct entry *entry) {
    char json[LONGEST_TEXT];
    char tag[TAG_SIZE];
    moonq_request *request = moonq_request_new();
    if (fixture_check_allocated(request) &&
        TRY(moonq_request_read(request, moonq_json(requote(entry->spec.entry, json)), &failure)) &&
        TRY(moonq_request_set(request, "tag", write_tag(entry, tag), &failure))) {
        return request;
    }
    moonq_request_free(request);
    return NULL;
}

static void send_request(enum method method, struct entry *entry, const moonq_request *request) {
    if (method == BY_ENQUEUE) {
        TRY(moonq_enqueue(runtime, request, entry->id, &failure));
        entry->acceptance = acceptance_of(failure.code);
    } else if (method == BY_SUBMIT ? TRY(moonq_submit(runtime, request, on_outcome, entry, &entry->future, &failure))
                                   : TRY(moonq_enqueue_async(runtime, request, on_stored, entry, &failure))) {
        entry->callbacks_due++;
        entry->acceptance = UNSURE;
    }
}

const char *tracker_enqueue(enum method method, struct job_spec spec) {
    struct entry *entry = add_entry(spec);
    moonq_request *request = make_request(entry);
    if (request) {
        send_request(method, entry, request);
    }
    moonq_request_free(request);
    return entry->acceptance == ACCEPTED ? entry->id : NULL;
}

const char *tracker_enqueue_many(const struct job_spec *specs, size_t count) {
    moonq_request *requests[LARGEST_BATCH];
    char ids[LARGEST_BATCH][MOONQ_ID_SIZE] = {""};
    struct entry *batch = &entries[entry_count];
    bool is_complete = true;
    EXPECT(count <= LARGEST_BATCH);
    for (size_t i = 0; i < count; i++) {
        requests[i] = make_request(add_entry(specs[i]));
        is_complete = is_complete && requests[i];
    }
    if (is_complete) {
        TRY(moonq_enqueue_many(runtime, (const moonq_request *const *)requests, count, ids, &failure));
    }
    for (size_t i = 0; i < count; i++) {
        batch[i].acceptance = is_complete ? acceptance_of(failure.code) : REFUSED;
        batch[i].batch = batch;
        memcpy(batch[i].id, ids[i], MOONQ_ID_SIZE);
        moonq_request_free(requests[i]);
    }
    return batch->acceptance == ACCEPTED ? batch->id : NULL;
}

const char *tracker_enqueue_stored(struct job_spec spec) {
    struct entry *entry;
    do {
        entry = &entries[entry_count];
        tracker_enqueue(BY_SUBMIT, spec);
    } while (!entry->future);
    if (!TRY(moonq_future_wait_stored(entry->future, &failure))) {
        return tracker_enqueue_stored(spec);
    }
    moonq_future_id(entry->future, entry->id);
    entry->acceptance = ACCEPTED;
    return entry->id;
}

/* ---- Waiting ---- */

/* Returns false if it stopped waiting because of a fault. */
static bool await_future(moonq_future *future) {
    const moonq_job *job;
    moonq_code code;
    bool was_injected;
    do {
        was_injected = faults_were_injected();
        code = moonq_future_wait(future, POLL_NS, &job, &failure);
    } while (code == MOONQ_TIMEOUT && !was_injected);
    return code != MOONQ_TIMEOUT && fixture_check(code, "moonq_future_wait");
}

void tracker_await(void) {
    bool goes_on = true;
    bool has_results = moonq_store_supports(runtime, "results", NULL) == MOONQ_OK;
    for (size_t i = 0; i < entry_count && has_results && goes_on; i++) {
        goes_on = !entries[i].future || await_future(entries[i].future);
    }
    while (goes_on) {
        moonq_code code = moonq_drain(runtime, NULL, POLL_NS, &failure);
        goes_on = (code == MOONQ_TIMEOUT || !fixture_check(code, "moonq_drain")) && !faults_were_injected();
    }
    tracker_poll();
}

/* ---- Checks ---- */

static size_t count_copies(bool have_finished) {
    const moonq_job **jobs;
    size_t count = 0;
    RETRY_UNTIL_OK(moonq_read_jobs(runtime, NULL, 0, &jobs, &failure))
    for (size_t i = 0; i < entry_count; i++) {
        entries[i].copies = 0;
    }
    for (; jobs[count]; count++) {
        struct entry *entry = entry_of(jobs[count]);
        if (entry) {
            entry->copies++;
        }
        if (entry && have_finished) {
            check_outcome(entry, jobs[count]);
        }
    }
    moonq_jobs_free(jobs);
    return count;
}

static void check_acceptance(const struct entry *entry) {
    if (entry->copies < (entry->acceptance == ACCEPTED) || entry->copies > (entry->acceptance != REFUSED)) {
        FAIL("%s was %s, and is stored %d times", entry->spec.entry,
             entry->acceptance == REFUSED ? "refused" : "not refused", entry->copies);
    }
}

static void check_copies(void) {
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        check_acceptance(entry);
        EXPECT(!entry->batch || entry->copies == entry->batch->copies);
    }
}

void tracker_check_store(void) {
    count_copies(false);
    check_copies();
}

void tracker_check_tags(int (*count_jobs)(const char *tag)) {
    for (struct entry *entry = entries; entry < entries + entry_count; entry++) {
        char tag[TAG_SIZE];
        entry->copies = count_jobs(write_tag(entry, tag));
        check_acceptance(entry);
    }
}

static bool has_callbacks_due(void) {
    bool is_due = false;
    for (const struct entry *entry = entries; entry < entries + entry_count; entry++) {
        is_due = is_due || entry->callbacks_due > 0;
    }
    return is_due;
}

void tracker_check_outcomes(void) {
    RETRY_UNTIL_OK(moonq_drain(runtime, NULL, TEST_TIMEOUT, &failure))
    for (tracker_poll(); has_callbacks_due(); tracker_poll()) {
        fixture_pause();
    }
    size_t count = count_copies(true);
    check_copies();
    moonq_stats *stats;
    RETRY_UNTIL_OK(moonq_read_stats(runtime, &stats, &failure))
    EXPECT(moonq_stats_count(stats, MOONQ_COUNT_UNFINISHED) == 0);
    EXPECT(moonq_stats_count(stats, MOONQ_COUNT_SUBMITTED) >= count);
    moonq_stats_free(stats);
}

void tracker_close(int64_t grace_ns) {
    TRY(moonq_close(runtime, grace_ns, &failure));
    for (struct entry *entry = entries; entry < entries + entry_count; entry++) {
        EXPECT(entry->callbacks_due == 0);
        if (is_observing && entry->acceptance == ACCEPTED && entry->observations != 1) {
            FAIL("moonq_on_finish told %d times of %s", entry->observations, entry->spec.entry);
        }
        moonq_future_release(entry->future);
        entry->future = NULL;
    }
    moonq_free(runtime);
    runtime = NULL;
}
