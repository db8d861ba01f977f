/* The conformance suite: what every store must do, in terms of store/store.h alone. Each case runs on every store
 * that subject.c lists, with a clock that the case moves.
 *
 * Unless a case brings its own configuration, the queues are `default`, `heavy` with weight 3, and `small` with
 * capacity 2, and three done jobs are kept for an hour.
 */
#ifndef MOONQ_SPEC_SUBJECT_H
#define MOONQ_SPEC_SUBJECT_H

#include "../check.h"
#include "core/request.h"
#include "store/wait.h"

enum { PROCESS_COUNT = 2, MOST_QUEUES = 8 };

struct subject {
    const struct store_kind *kind;
    const char *name; /* of the kind */
    struct settings *settings;
    struct catalog catalog;
    struct clock clock;
    struct pool pool;
    struct store *store; /* the one of `processes` that the functions below use */
    struct store *processes[PROCESS_COUNT];
    struct job_id last_id;
    _Atomic int signals[STORE_SHUTDOWN_COMPLETE + 1];
    _Atomic int finished;
    struct store_sync last_claim; /* for its `more_ready` and `next_due_ns` */
    struct queue_stats queues[MOST_QUEUES];
};

enum scope_of_case {
    CASE_OF_ANY_FEATURE,
    /* It only puts, claims and settles, on the real clock, and leaves the store empty. A store of messages can pass it.
     */
    CASE_OF_DELIVERY
};

/* Each store starts empty. `configuration` is YAML, or NULL for the usual one. */
void subject_run_on_every_store(const char *configuration, enum scope_of_case scope,
                                void (*run)(struct subject *subject));

#define STORE_CASE(configuration, scope, name)                                                                         \
    static void name##_on(struct subject *subject);                                                                    \
    TEST(name) {                                                                                                       \
        subject_run_on_every_store(configuration, scope, name##_on);                                                   \
    }                                                                                                                  \
    static void name##_on(struct subject *subject)

#define STORE_TEST_WITH(configuration, name) STORE_CASE(configuration, CASE_OF_ANY_FEATURE, name)
#define STORE_TEST(name) STORE_TEST_WITH(NULL, name)

/* Goes on as another process, for which a shared store is opened a second time. Any other store stands for them all.
 * A claim must be settled by the process that made it. */
void act_as(struct subject *subject, int process);
/* Closes its store with whatever that holds. */
void end_process(struct subject *subject, int process);

/* The id of the job that job_from makes as its `number`th, from 1. */
static inline struct job_id id_of(uint64_t number) {
    return (struct job_id){.sequence = number};
}

/* Makes a job from an entry such as {"task": "a", "priority": 1}. Single quotes stand for double ones, and `after`
 * holds numbers for id_of, as strings. */
moonq_job *job_from(struct subject *subject, const char *entry);
/* Releases the jobs if they are refused. */
moonq_code try_put(struct subject *subject, struct enqueue_item *items, size_t count);
/* Gives the id of the new job, or of the one that was there in its place. */
struct job_id put(struct subject *subject, const char *entry);

/* Sends the sync at the clock's time, and gives it back once it is complete. */
struct store_sync exchange(struct subject *subject, struct store_sync sync);
/* Returns whether there was a job. */
bool claim(struct subject *subject, struct store_claim *claim);
/* Returns whether the store accepted it. */
bool settle(struct subject *subject, struct store_ack settle);
/* Claims a job, which must be the `number`th. */
void start(struct subject *subject, struct store_claim *held, uint64_t number);
/* Settles a claim as done, with a result of one byte, or as failed. */
void succeed(struct subject *subject, struct store_claim *held, char result);
void fail(struct subject *subject, struct store_claim *held);
void retry_later(struct subject *subject, struct store_claim *held, int64_t wait_ns);
/* Claims and finishes jobs until none is ready, and gives their tasks' names, joined. */
const char *run_all(struct subject *subject);

/* Both send the request at the clock's time, and give it back once it is complete. */
struct store_read send_read(struct subject *subject, struct store_read read);
struct store_command send_command(struct subject *subject, struct store_command command);
struct store_read list_matches(struct subject *subject, const moonq_filter *filter);
size_t count_unfinished(struct subject *subject, const moonq_filter *filter);
/* Cancels, retries or purges the matches. */
struct store_command ask(struct subject *subject, enum store_command_kind action, const moonq_filter *filter);
/* Gives an order about the `number`th job, which must apply to it. */
void order(struct subject *subject, enum store_command_kind action, uint64_t number);
void set_paused(struct subject *subject, const char *queue, bool paused);
/* A snapshot for the caller to release, or NULL. */
moonq_job *find(struct subject *subject, struct job_id id);
/* -1 if there is no such job. */
int state_of(struct subject *subject, struct job_id id);
/* Also checks that the counters add up. */
struct store_stats tally(struct subject *subject);
void begin_shutdown(struct subject *subject, int64_t grace_ns);

/* Whether a batch's puts, and a job and those that it follows, must be in one queue. */
static inline bool keeps_queues_apart(const struct subject *subject) {
    return subject->settings->store.url.is_cluster;
}

static inline int64_t from_now(struct subject *subject, int64_t duration_ns) {
    return clock_now(&subject->clock).wall_ns + duration_ns;
}

#endif
