#include "subject.h"

#include "../host.h"
#include "../relay_store.h"
#include "config/resolve.h"
#include "parts.h"
#include "store/broker/broker.h"
#include "store/memory/memory.h"
#include "store/redis/redis.h"
#include "store/rocketmq/rocketmq.h"
#include "store/sqlite/sqlite.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const moonq_store_methods *load_outside_store(void) {
    const char *path = getenv("STORE_LIBRARY");
    CHECK(path);
    void *library = dlopen(path, RTLD_NOW);
    const moonq_store_methods *(*methods)(void) = NULL;
    *(void **)&methods = library ? dlsym(library, "moonq_store_under_test") : NULL;
    if (!methods) {
        check_fail(__FILE__, __LINE__, "%s", dlerror());
    }
    moonq_config config = {0};
    CHECK_OK(moonq_config_add_store(&config, "outside", methods(), NULL, &failure));
    return methods();
}

static moonq_code open_outside_store(const struct store_setup *setup, struct store **store, moonq_error *error) {
    ((struct settings *)setup->settings)->store.url.text = getenv("STORE_URL");
    return broker_open(setup, load_outside_store(), NULL, store, error);
}

#if WITH_ROCKETMQ
static moonq_code open_rocketmq(const struct store_setup *setup, struct store **store, moonq_error *error) {
    ((struct settings *)setup->settings)->store.prefix = getenv("ROCKETMQ_PREFIX");
    return broker_open(setup, &ROCKETMQ_METHODS, (void *)&setup->settings->store, store, error);
}
#endif

static const struct store_kind {
    const char *name;
    store_opener open;
    const char *setting;
    bool only_delivers;
    bool only_on_request; /* through ONLY_STORE */
} STORES[] = {
    {"memory", memory_store_open, "url: memory"},
    {"relay", relay_store_open, "url: memory"},
#if WITH_SQLITE
    {"sqlite", sqlite_store_open, "url: 'sqlite:${SCRATCH}/jobs.db', sync: normal"},
#endif
    {"outside", open_outside_store, "url: memory", true},
#if WITH_ROCKETMQ
    {"rocketmq", open_rocketmq, "url: '${ROCKETMQ_URL}'", true, true},
#endif
#if WITH_REDIS
    {"redis", redis_store_open, "url: '${REDIS_URL}'"},
    {"cluster", redis_store_open, "url: '${CLUSTER_URL}'"},
#endif
};

static const char CONFIGURATION[] = "queues: {heavy: {weight: 3}, small: {capacity: 2}}\n"
                                    "keep: {done: {count: 3, age: 1h}}\n";

static void count_signal(void *subject, enum store_signal signal) {
    ((struct subject *)subject)->signals[signal]++;
}

static void count_finished(void *subject, moonq_job *job) {
    CHECK(state_is_final(job->state));
    ((struct subject *)subject)->finished++;
}

static struct store *open_store(struct subject *subject) {
    struct store_listener listener = {subject, count_signal, count_finished};
    struct store_setup setup = {subject->settings, &subject->catalog, &subject->clock, &subject->pool, listener};
    struct store *store = NULL;
    CHECK_OK(subject->kind->open(&setup, &store, &failure));
    return store;
}

static void open_subject(struct subject *subject, const char *configuration, enum scope_of_case scope) {
    static int count;
    char store[128];
    snprintf(store, sizeof store, "store: {%s, prefix: case-%d-%d}", subject->kind->setting, (int)getpid(), ++count);
    moonq_config config = {0};
    CHECK_OK(config_add(&config, SOURCE_YAML, "store", slice_of(store), &failure));
    CHECK_OK(config_add(&config, SOURCE_YAML, "suite", slice_of(configuration), &failure));
    struct watch_list watch_list = {0};
    CHECK_OK(config_resolve(&config, &watch_list, &subject->settings, &failure));
    config_close(&config);
    watch_list_close(&watch_list);
    CHECK_OK(catalog_open(&subject->catalog, subject->settings, &failure));
    CHECK(subject->catalog.queue_count <= MOST_QUEUES);
    if (scope == CASE_OF_DELIVERY) {
        clock_start(&subject->clock);
    } else {
        clock_start_manual(&subject->clock, SECONDS(1800000000));
    }
    subject->processes[0] = open_store(subject);
    subject->store = subject->processes[0];
}

/* A case with many rounds needs an empty store for each. */
static void remove_files(const char *path) {
    char pattern[4096];
    snprintf(pattern, sizeof pattern, "%s*", path);
    glob_t files = {0};
    CHECK(glob(pattern, 0, NULL, &files) == 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        CHECK(remove(files.gl_pathv[i]) == 0);
    }
    globfree(&files);
}

static void close_subject(struct subject *subject) {
    for (int i = 0; i < PROCESS_COUNT; i++) {
        if (subject->processes[i]) {
            subject->processes[i]->close(subject->processes[i]);
        }
    }
    if (subject->settings->store.path[0]) {
        remove_files(subject->settings->store.path);
    }
    pool_close(&subject->pool);
    catalog_close(&subject->catalog);
    settings_free(subject->settings);
}

static bool is_in_scope(const struct store_kind *kind, enum scope_of_case scope) {
    const char *only = getenv("ONLY_STORE");
    return (only ? strcmp(only, kind->name) == 0 : !kind->only_on_request) &&
           (scope == CASE_OF_DELIVERY || !kind->only_delivers);
}

void subject_run_on_every_store(const char *configuration, enum scope_of_case scope,
                                void (*run)(struct subject *subject)) {
    int count = 0;
    for (size_t i = 0; i < sizeof STORES / sizeof *STORES; i++) {
        struct subject subject = {&STORES[i], STORES[i].name};
        if (!is_in_scope(subject.kind, scope)) {
            continue;
        }
        check_begin_round();
        check_note("on the %s store:\n", subject.name);
        open_subject(&subject, configuration ? configuration : CONFIGURATION, scope);
        run(&subject);
        if (!subject.kind->only_delivers) {
            tally(&subject);
        }
        close_subject(&subject);
        count++;
    }
    CHECK(count > 0);
}

void end_process(struct subject *subject, int process) {
    subject->processes[process]->close(subject->processes[process]);
    subject->processes[process] = NULL;
}

void act_as(struct subject *subject, int process) {
    if (!subject->store->is_shared) {
        return;
    }
    if (!subject->processes[process]) {
        subject->processes[process] = open_store(subject);
    }
    subject->store = subject->processes[process];
}

moonq_job *job_from(struct subject *subject, const char *entry) {
    enum { MOST_AFTER = 8 };
    moonq_request request = {0};
    host_read_entry(&request, entry);
    struct job_id after[MOST_AFTER];
    CHECK(request_dependency_count(&request) <= MOST_AFTER);
    for (size_t i = 0; i < request_dependency_count(&request); i++) {
        after[i] = id_of(strtoull(request_dependency_text(&request, i), NULL, 10));
    }
    subject->last_id.sequence++;
    struct job_init init = {subject->last_id, from_now(subject, 0), &subject->pool, .after = after};
    moonq_job *job = NULL;
    CHECK_OK(request_build(&request, &subject->catalog, &init, &job, &failure));
    request_close(&request);
    return job;
}

struct store_sync exchange(struct subject *subject, struct store_sync sync) {
    sync.request.now = clock_now(&subject->clock);
    store_sync_and_wait(subject->store, &sync);
    return sync;
}

moonq_code try_put(struct subject *subject, struct enqueue_item *items, size_t count) {
    struct store_enqueue enqueue = {{clock_now(&subject->clock), &failure}, items, count};
    moonq_code code = store_enqueue_and_wait(subject->store, &enqueue);
    for (size_t i = 0; i < count && code; i++) {
        job_release(items[i].job);
    }
    return code;
}

struct job_id put(struct subject *subject, const char *entry) {
    struct enqueue_item one = {job_from(subject, entry)};
    one.id = subject->last_id;
    CHECK_OK(try_put(subject, &one, 1));
    return one.id;
}

bool claim(struct subject *subject, struct store_claim *claim) {
    subject->last_claim = exchange(subject, (struct store_sync){.claims = &claim, .claims_wanted = 1});
    return subject->last_claim.claim_count == 1;
}

bool settle(struct subject *subject, struct store_ack settle) {
    exchange(subject, (struct store_sync){.acks = &settle, .ack_count = 1});
    return !settle.refused;
}

void start(struct subject *subject, struct store_claim *held, uint64_t number) {
    CHECK(claim(subject, held) && held->job);
    CHECK_EQUAL(number, held->job->entry.id.sequence);
}

void succeed(struct subject *subject, struct store_claim *held, char result) {
    CHECK(
        settle(subject, (struct store_ack){held, {MOONQ_STATE_DONE}, job_result_success((struct slice){&result, 1})}));
}

void fail(struct subject *subject, struct store_claim *held) {
    CHECK(settle(subject,
                 (struct store_ack){held, {MOONQ_STATE_FAILED}, job_result_format(MOONQ_KIND_ERROR, NULL, "no")}));
}

void retry_later(struct subject *subject, struct store_claim *held, int64_t wait_ns) {
    CHECK(settle(subject, (struct store_ack){held, {MOONQ_STATE_SCHEDULED, from_now(subject, wait_ns), true}}));
}

const char *run_all(struct subject *subject) {
    static char names[4096];
    size_t length = 0;
    struct store_claim held = {0};
    while (claim(subject, &held)) {
        CHECK(held.job && length + held.job->task->length < sizeof names);
        memcpy(names + length, held.job->task->name, held.job->task->length);
        length += held.job->task->length;
        CHECK(settle(subject, (struct store_ack){&held, {MOONQ_STATE_DONE}}));
    }
    names[length] = '\0';
    return names;
}

struct store_read send_read(struct subject *subject, struct store_read read) {
    read.request.now = clock_now(&subject->clock);
    store_read_and_wait(subject->store, &read);
    return read;
}

struct store_command send_command(struct subject *subject, struct store_command command) {
    command.request.now = clock_now(&subject->clock);
    store_command_and_wait(subject->store, &command);
    return command;
}

struct store_read list_matches(struct subject *subject, const moonq_filter *filter) {
    return send_read(subject, (struct store_read){.kind = STORE_LIST, .list.filter = filter});
}

size_t count_unfinished(struct subject *subject, const moonq_filter *filter) {
    struct store_read read = {.kind = STORE_COUNT_UNFINISHED, .unfinished.filter = filter};
    return send_read(subject, read).unfinished.count;
}

struct store_command ask(struct subject *subject, enum store_command_kind action, const moonq_filter *filter) {
    return send_command(subject, (struct store_command){.kind = action, .bulk.filter = filter});
}

void order(struct subject *subject, enum store_command_kind action, uint64_t number) {
    CHECK_EQUAL(1, ask(subject, action, &(moonq_filter){.has_id = true, .id = id_of(number)}).bulk.count);
}

void set_paused(struct subject *subject, const char *queue, bool paused) {
    struct store_command command = {.kind = paused ? STORE_PAUSE : STORE_RESUME};
    CHECK_OK(catalog_queue(&subject->catalog, slice_of(queue), &command.queue, &failure));
    CHECK_OK(send_command(subject, command).request.code);
}

moonq_job *find(struct subject *subject, struct job_id id) {
    struct store_read read = list_matches(subject, &(moonq_filter){.has_id = true, .id = id});
    CHECK(read.request.code == MOONQ_OK || read.request.code == MOONQ_NOT_FOUND);
    moonq_job *job = read.request.code ? NULL : read.list.found.jobs[0];
    free(read.list.found.jobs);
    return job;
}

int state_of(struct subject *subject, struct job_id id) {
    moonq_job *job = find(subject, id);
    int state = job ? job->state : -1;
    job_release(job);
    return state;
}

struct store_stats tally(struct subject *subject) {
    struct store_stats counts = {.queues = subject->queues};
    CHECK_OK(send_read(subject, (struct store_read){.kind = STORE_READ_STATS, .stats.out = &counts}).request.code);
    uint64_t finished = counts.succeeded + counts.failed + counts.cancelled;
    CHECK_EQUAL(counts.submitted - finished, count_unfinished(subject, &(moonq_filter){0}));
    CHECK_EQUAL(finished, subject->finished);
    return counts;
}

void begin_shutdown(struct subject *subject, int64_t grace_ns) {
    int64_t until_ns = from_now(subject, grace_ns);
    subject->store->shutdown(subject->store, clock_now(&subject->clock), (struct instant){until_ns, until_ns});
}
