/* One seeded run of a store beside the model. Each move is made on both, and fails the case where they differ. */
#ifndef MOONQ_SPEC_TRIAL_H
#define MOONQ_SPEC_TRIAL_H

#include "model.h"
#include "subject.h"

enum { WORKERS_A_PROCESS = 4 };

struct trial_worker {
    struct store_claim claim;
    int number;   /* of its job; 0 while it is idle */
    bool is_lost; /* its lease has run out, and it has yet to learn that */
};

struct trial {
    struct subject *subject;
    struct model model;
    uint64_t random;
    int queue_choices; /* these two vary with the seed, so that some runs crowd a few queues and keys */
    int key_choices;
    int last_queue; /* of those that are used */
    int process;    /* that makes the move */
    struct trial_worker workers[PROCESS_COUNT][WORKERS_A_PROCESS];
};

/* From 0 to `count` - 1. This is SplitMix64, so that a seed means the same everywhere. */
static inline int draw(struct trial *trial, int count) {
    trial->random += 0x9E3779B97F4A7C15;
    uint64_t mixed = trial->random;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return (int)((mixed ^ mixed >> 31) % (uint64_t)count);
}

static inline bool one_in(struct trial *trial, int count) {
    return draw(trial, count) == 0;
}

/* All times lie on one coarse grid, so that the clock often lands exactly on an edge. */
static inline int64_t draw_duration_ns(struct trial *trial, int most_tenths) {
    return MILLISECONDS(100) * (1 + draw(trial, most_tenths));
}

static inline void trial_act_as(struct trial *trial, int process) {
    trial->process = process;
    act_as(trial->subject, process);
}

/* ---- trial_clients.c ---- */

void trial_enqueue(struct trial *trial);
void trial_cancel(struct trial *trial);
void trial_retry(struct trial *trial);
void trial_purge(struct trial *trial);

/* ---- trial_workers.c ---- */

void trial_claim(struct trial *trial);
/* Ends some of the process's attempts in any way, and may claim in the same exchange. */
void trial_settle(struct trial *trial);
/* Ends all of them well, and claims for every worker. */
void trial_work_off(struct trial *trial);
void trial_write_step(struct trial *trial);
void trial_pass_time(struct trial *trial);
void trial_lose_leases(struct trial *trial);

/* ---- trial_audit.c ---- */

/* Compares every record and count with the model, which learns from this what `keep` has dropped. */
void trial_audit(struct trial *trial);
/* Checks that the model allows the start, and that the job comes with the right payload, inputs and step. */
void trial_audit_start(struct trial *trial, const struct store_claim *claim);
/* Checks that an exchange that wanted claims has left behind no job that could start, and says when to come back. */
void trial_audit_leftovers(const struct trial *trial, const struct store_sync *sync);
/* Checks that a new job can take every unique key. It puts jobs that the model does not know, so it comes last. */
void trial_audit_keys_are_free(struct trial *trial);

#endif
