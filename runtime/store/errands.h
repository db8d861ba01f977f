/* The requests that wait for the thread of a shared store. */
#ifndef MOONQ_STORE_ERRANDS_H
#define MOONQ_STORE_ERRANDS_H

#include "os/sync.h"
#include "store/store.h"

#include <stddef.h>

/* First in, first out. A zeroed line is empty. */
struct line {
    struct store_errand *first;
    struct store_errand *last;
};

struct tray {
    void (*ring)(struct tray *tray); /* wakes the thread, and is called under the lock */

    struct lock lock;
    struct line arrivals; /* under `lock` */
    struct line urgent;   /* likewise: batches without puts, so that a flood of those costs no lease */
    bool sealed;          /* likewise */
    _Atomic bool closing;
    _Atomic int64_t sealed_ns; /* NEVER at first */

    struct line waiting; /* the thread's own */
};

/* Any thread may call these four. */
void tray_hand_in_batch(struct tray *tray, struct store_batch *batch);
void tray_hand_in_query(struct tray *tray, struct store_query *query);
/* What comes from now on is late, and patience has an end. */
void tray_seal(struct tray *tray);
void tray_close(struct tray *tray);

/* Moves what has come into `waiting`. Returns false once that is empty and the tray is closed. */
bool tray_collect(struct tray *tray);

/* The real steady time from which store.timeout counts for it. */
static inline int64_t tray_waits_since_ns(const struct tray *tray, const struct store_errand *errand) {
    return errand->patient ? max_i64(errand->arrived_ns, tray->sealed_ns) : errand->arrived_ns;
}

/* Empties `others` onto the end. */
void line_join(struct line *line, struct line *others);
void line_push(struct line *line, struct store_errand *errand);
/* The line must not be empty. */
struct store_errand *line_pop(struct line *line);

static inline struct store_batch *batch_of(struct store_errand *errand) {
    return (struct store_batch *)((char *)errand - offsetof(struct store_batch, errand));
}

static inline struct store_query *query_of(struct store_errand *errand) {
    return (struct store_query *)((char *)errand - offsetof(struct store_query, errand));
}

/* Completes a request that the store could not serve. */
void errand_fail(struct store_errand *errand, moonq_code code, const char *message, bool is_hopeless);

/* Several batches may point to one error, so the reason for a refusal is kept until just before `done`. */
void batch_keep_refusal(struct store_batch *batch, const moonq_error *refusal);
void batch_give_refusal(struct store_batch *batch);

/* Takes back the jobs or the tally that a query was to give. */
void query_withdraw_answer(struct store_query *query);

#endif
