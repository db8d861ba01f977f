/* Random runs against the model. MODEL_SEEDS sets how many, and MODEL_FIRST_SEED where they begin, so a failure is
 * repeated with MODEL_SEEDS=1 and its seed as the first. */
#include "trial.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { USUAL_SEEDS = 8, MOVES_A_SEED = 300, MOST_ROUNDS_TO_END = 1000 };

/* The queues are those of model.c. So few jobs are kept that many go while others still need their results or keys. */
static const char CONFIGURATION[] = "queues:\n"
                                    "  narrow: {concurrency: 2}\n"
                                    "  slow: {rate: 2/s}\n"
                                    "  tight: {concurrency: 1, rate: 3/2s, capacity: 5}\n"
                                    "keep: {done: {count: 4}, failed: {count: 10}}\n"
                                    "limits: {lease: 1s}\n";

static const struct move {
    void (*make)(struct trial *trial);
    int weight;
} MOVES[] = {
    {trial_enqueue, 28}, {trial_claim, 14},     {trial_settle, 26}, {trial_pass_time, 12},  {trial_cancel, 4},
    {trial_retry, 8},    {trial_write_step, 4}, {trial_purge, 2},   {trial_lose_leases, 2},
};

static uint64_t seed;

static const struct move *draw_move(struct trial *trial) {
    int total = 0;
    for (size_t i = 0; i < sizeof MOVES / sizeof *MOVES; i++) {
        total += MOVES[i].weight;
    }
    const struct move *move = MOVES;
    for (int rest = draw(trial, total); rest >= move->weight; move++) {
        rest -= move->weight;
    }
    return move;
}

static void make_move(struct trial *trial, int process, void (*make)(struct trial *trial)) {
    check_note("seed %" PRIu64 " on the %s store, process %d:\n", seed, trial->subject->name, process);
    trial_act_as(trial, process);
    make(trial);
    trial_audit(trial);
}

static bool has_work(const struct trial *trial) {
    bool any = false;
    for (int number = 1; number <= trial->model.job_count; number++) {
        any |= model_is_unfinished(&trial->model.jobs[number]);
    }
    return any;
}

static void run_to_the_end(struct trial *trial) {
    for (int round = 0; has_work(trial); round++) {
        CHECK(round < MOST_ROUNDS_TO_END);
        make_move(trial, round % PROCESS_COUNT, trial_work_off);
        trial_pass_time(trial);
    }
    CHECK_EQUAL(0, count_unfinished(trial->subject, &(moonq_filter){0}));
    clock_advance(&trial->subject->clock, SECONDS(60));
    trial_audit_keys_are_free(trial);
}

static void run_trial(struct subject *subject) {
    /* The claims must outlive the store, which is closed after this returns. */
    static struct trial trial;
    trial = (struct trial){subject, {from_now(subject, 0)}, seed};
    trial.queue_choices = one_in(&trial, 2) ? MODEL_QUEUES : 1 + draw(&trial, MODEL_QUEUES);
    trial.queue_choices = keeps_queues_apart(subject) ? 1 : trial.queue_choices;
    trial.last_queue = keeps_queues_apart(subject) ? (int)(seed % MODEL_QUEUES) : MODEL_QUEUES - 1;
    trial.key_choices = 1 + draw(&trial, MODEL_KEYS);
    /* A process that has never asked for work may leave trimming to another, which would do it at any time. */
    for (int process = 0; process < PROCESS_COUNT; process++) {
        make_move(&trial, process, trial_claim);
    }
    for (int i = 0; i < MOVES_A_SEED; i++) {
        int process = draw(&trial, PROCESS_COUNT);
        make_move(&trial, process, draw_move(&trial)->make);
    }
    run_to_the_end(&trial);
}

static uint64_t number_from_environment(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    if (!text) {
        return fallback;
    }
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    if (*end || number == 0 || number > UINT32_MAX) {
        check_fail(__FILE__, __LINE__, "%s must be a whole number from 1, not \"%s\"", name, text);
    }
    return number;
}

TEST(agrees_with_a_model_on_random_runs) {
    uint64_t first = number_from_environment("MODEL_FIRST_SEED", 1);
    uint64_t count = number_from_environment("MODEL_SEEDS", USUAL_SEEDS);
    for (seed = first; seed < first + count; seed++) {
        /* A crash or a hang prints no notes. */
        fprintf(stderr, "seed %" PRIu64 "\n", seed);
        subject_run_on_every_store(CONFIGURATION, CASE_OF_ANY_FEATURE, run_trial);
    }
}
