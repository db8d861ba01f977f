#include "engine/meters.h"

#include <stdlib.h>

#define MICROSECONDS(count) ((count)*INT64_C(1000))
#define MILLISECONDS(count) ((count)*MOONQ_MILLISECOND)
#define SECONDS(count) ((count)*MOONQ_SECOND)

const int64_t BUCKET_BOUNDS_NS[BUCKET_COUNT] = {
    MICROSECONDS(10),
    MICROSECONDS(30),
    MICROSECONDS(100),
    MICROSECONDS(300),
    MILLISECONDS(1),
    MILLISECONDS(3),
    MILLISECONDS(10),
    MILLISECONDS(30),
    MILLISECONDS(100),
    MILLISECONDS(300),
    SECONDS(1),
    SECONDS(3),
    SECONDS(10),
    SECONDS(30),
    SECONDS(100),
    SECONDS(300),
    SECONDS(1000),
    SECONDS(3600),
    NEVER,
};

enum { CHAINS = 64 };

struct row {
    struct reading reading;
    /* Where the last times fell. The next job's are most likely close. */
    size_t wait_bucket;
    size_t run_bucket;
    struct row *next;
};

struct meter {
    struct row *_Atomic chains[CHAINS]; /* by task. Its thread adds rows at the front, and none leaves. */
    struct row *latest;                 /* the one that its thread has last counted in */
    struct meter *next;                 /* these two are under the lock */
    bool is_taken;
};

const char *outcome_name(size_t outcome) {
    static const char *const OTHERS[OUTCOME_COUNT] = {[OUTCOME_DONE] = "done",
                                                      [OUTCOME_SNOOZED] = "snoozed",
                                                      [OUTCOME_RETURNED] = "returned",
                                                      [OUTCOME_CANCELLED] = "cancelled"};
    return OTHERS[outcome] ? OTHERS[outcome] : KIND_NAMES[outcome];
}

struct meter *meters_take(struct meters *meters) {
    lock_acquire(&meters->lock);
    struct meter *meter = meters->first;
    while (meter && meter->is_taken) {
        meter = meter->next;
    }
    if (!meter && (meter = calloc(1, sizeof *meter))) {
        meter->next = meters->first;
        meters->first = meter;
    }
    if (meter) {
        meter->is_taken = true;
    }
    lock_release(&meters->lock);
    return meter;
}

void meters_give_back(struct meters *meters, struct meter *meter) {
    if (meter) {
        lock_acquire(&meters->lock);
        meter->is_taken = false;
        lock_release(&meters->lock);
    }
}

/* ---- Counting ---- */

static bool is_row_of(const struct row *row, const moonq_job *job) {
    return row->reading.task == job->task && row->reading.queue == job->queue;
}

static __attribute__((noinline)) struct row *find_or_add_row(struct meter *meter, const moonq_job *job) {
    struct row *_Atomic *chain = &meter->chains[job->task->index % CHAINS];
    struct row *row = *chain;
    while (row && !is_row_of(row, job)) {
        row = row->next;
    }
    if (!row && (row = platform_allocate_aligned(sizeof *row))) {
        row->reading.task = job->task;
        row->reading.queue = job->queue;
        row->next = *chain;
        *chain = row;
    }
    return row;
}

static struct row *row_for(struct meter *meter, const moonq_job *job) {
    if (!meter->latest || !is_row_of(meter->latest, job)) {
        meter->latest = find_or_add_row(meter, job);
    }
    return meter->latest;
}

/* These two are for the only thread that writes there. */
static void add_count(_Atomic uint64_t *count, uint64_t more) {
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + more, memory_order_relaxed);
}

static void add_time(_Atomic double *sum_ns, double more_ns) {
    atomic_store_explicit(sum_ns, atomic_load_explicit(sum_ns, memory_order_relaxed) + more_ns, memory_order_relaxed);
}

/* Seeks the time's bucket from `bucket` on, and returns it. */
static inline size_t observe(struct histogram *histogram, size_t bucket, int64_t time_ns) {
    while (time_ns > BUCKET_BOUNDS_NS[bucket]) {
        bucket++;
    }
    while (bucket > 0 && time_ns <= BUCKET_BOUNDS_NS[bucket - 1]) {
        bucket--;
    }
    add_count(&histogram->counts[bucket], 1);
    add_time(&histogram->sum_ns, (double)max_i64(time_ns, 0));
    return bucket;
}

void meter_time(struct meter *meter, const moonq_job *job, int64_t wait_ns, int64_t run_ns) {
    struct row *row = meter ? row_for(meter, job) : NULL;
    if (row) {
        row->wait_bucket = observe(&row->reading.wait, row->wait_bucket, wait_ns);
        row->run_bucket = observe(&row->reading.run, row->run_bucket, run_ns);
    }
}

void meter_count(struct meter *meter, const moonq_job *job, const struct outcome *outcome) {
    static const uint8_t OUTCOMES[] = {[ATTEMPT_SUCCEEDED] = OUTCOME_DONE,
                                       [ATTEMPT_SNOOZED] = OUTCOME_SNOOZED,
                                       [ATTEMPT_RETURNED] = OUTCOME_RETURNED,
                                       [ATTEMPT_EXPIRED] = MOONQ_KIND_DEADLINE,
                                       [ATTEMPT_CANCELLED] = OUTCOME_CANCELLED};
    struct row *row = meter ? row_for(meter, job) : NULL;
    if (row) {
        size_t index = outcome->status == ATTEMPT_FAILED ? outcome->kind : OUTCOMES[outcome->status];
        add_count(&row->reading.outcomes[index], 1);
    }
}

bool meters_note_answer(struct meters *meters, moonq_code code) {
    bool is_store_error = code == MOONQ_UNAVAILABLE || code == MOONQ_UNKNOWN;
    if (is_store_error) {
        atomic_fetch_add(&meters->store_errors, 1);
    }
    return is_store_error;
}

/* ---- Reading ---- */

static void add_histogram(struct histogram *sum, const struct histogram *histogram) {
    for (size_t i = 0; i < BUCKET_COUNT; i++) {
        add_count(&sum->counts[i], histogram->counts[i]);
    }
    add_time(&sum->sum_ns, histogram->sum_ns);
}

void reading_add(struct reading *sum, const struct reading *reading) {
    for (size_t i = 0; i < OUTCOME_COUNT; i++) {
        add_count(&sum->outcomes[i], reading->outcomes[i]);
    }
    add_histogram(&sum->wait, &reading->wait);
    add_histogram(&sum->run, &reading->run);
}

static bool collect(struct meters *meters, struct ring *readings) {
    bool fits = true;
    lock_acquire(&meters->lock);
    for (struct meter *meter = meters->first; meter; meter = meter->next) {
        for (size_t i = 0; i < CHAINS; i++) {
            for (struct row *row = meter->chains[i]; row; row = row->next) {
                fits &= ring_push(readings, &row->reading);
            }
        }
    }
    lock_release(&meters->lock);
    return fits;
}

static int compare_readings(const void *one, const void *other) {
    const struct reading *left = *(const struct reading *const *)one;
    const struct reading *right = *(const struct reading *const *)other;
    int order = strcmp(left->queue->name, right->queue->name);
    return order != 0 ? order : strcmp(left->task->name, right->task->name);
}

static bool begins_a_run(const struct ring *sorted, size_t index) {
    return index == 0 || compare_readings(&sorted->items[index - 1], &sorted->items[index]) != 0;
}

struct reading *meters_read(struct meters *meters, size_t *count) {
    struct ring readings = {0};
    bool is_whole = collect(meters, &readings);
    size_t run_count = 0;
    /* Nothing has been taken out of the ring, so it is a plain array. */
    if (readings.count > 1) {
        qsort(readings.items, readings.count, sizeof *readings.items, compare_readings);
    }
    for (size_t i = 0; i < readings.count; i++) {
        run_count += begins_a_run(&readings, i);
    }
    struct reading *sums = is_whole ? calloc(run_count + 1, sizeof *sums) : NULL;
    *count = 0;
    for (size_t i = 0; sums && i < readings.count; i++) {
        const struct reading *reading = readings.items[i];
        *count += begins_a_run(&readings, i);
        sums[*count - 1].task = reading->task;
        sums[*count - 1].queue = reading->queue;
        reading_add(&sums[*count - 1], reading);
    }
    ring_free(&readings);
    return sums;
}

void meters_close(struct meters *meters) {
    for (struct meter *meter; (meter = meters->first);) {
        meters->first = meter->next;
        for (size_t i = 0; i < CHAINS; i++) {
            for (struct row *row; (row = meter->chains[i]);) {
                meter->chains[i] = row->next;
                free(row);
            }
        }
        free(meter);
    }
}
