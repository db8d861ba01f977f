/* Jobs that are ready or scheduled, and whose turn it is. */
#include "store/memory/state.h"

enum {
    TOMBSTONES_TOLERATED = 64,
    /* New jobs were written on another core, so each is a cache miss unless it is asked for this far ahead. */
    PREFETCH_DISTANCE = 8,
    /* Admitting more than this takes long enough to make the caller's time stale. */
    QUICK_ADMISSION = 256
};

static bool release_if_tombstone(void *item) {
    moonq_job *job = item;
    if (!state_is_final(job->state)) {
        return false;
    }
    job_release(job);
    return true;
}

static bool is_living(void *item) {
    return !release_if_tombstone(item);
}

static bool reserve_ready(struct lane *lane, const moonq_job *job) {
    return job_priority(job) == 0 ? ring_reserve(&lane->plain, 1) : heap_reserve(&lane->ranked, 1);
}

static void push_ready(struct lane *lane, moonq_job *job) {
    if (job_priority(job) == 0) {
        ring_push(&lane->plain, job);
    } else {
        heap_push(&lane->ranked, -(int64_t)job_priority(job), job);
    }
}

/* Timers run on steady time, so that a step of the wall clock neither hurries nor holds up a delay. */
static void push_timer(struct memory_store *store, moonq_job *job) {
    int64_t offset_ns = store->now.wall_ns - store->now.monotonic_ns;
    heap_push(&store->timers, job->due_ns == NEVER ? NEVER : job->due_ns - offset_ns, job);
    store->scheduled_count++;
}

bool waiting_is_hopeless(const struct memory_store *store, const moonq_job *job) {
    if (!store->is_shutting_down) {
        return false;
    }
    const struct lane *lane = lane_of(store, job);
    if (store->now.monotonic_ns >= store->last_start.monotonic_ns || lane->stats.paused || !lane->served) {
        return true;
    }
    bool retries_in_time = (job->store_flags & MARK_RETRYING) && job->due_ns < store->last_start.wall_ns;
    return job->state == MOONQ_STATE_SCHEDULED && !retries_in_time;
}

static void place(struct memory_store *store, moonq_job *job) {
    if (waiting_is_hopeless(store, job)) {
        archive_finish(store, job, MOONQ_STATE_CANCELLED);
    } else if (job->state == MOONQ_STATE_READY) {
        push_ready(lane_of(store, job), job);
    } else {
        push_timer(store, job);
    }
}

bool waiting_reserve_timers(struct memory_store *store, size_t count) {
    return heap_reserve(&store->timers, store->claims.count + store->blocked_count + store->incoming_count + count);
}

static bool reserve(struct memory_store *store, const moonq_job *job) {
    return job->state == MOONQ_STATE_READY ? reserve_ready(lane_of(store, job), job) : waiting_reserve_timers(store, 1);
}

static void register_job(struct memory_store *store, moonq_job *job) {
    if (store->indexed) {
        id_table_add(&store->index, &job->entry);
    }
    lane_of(store, job)->stats.jobs[job->state]++;
    store->totals.submitted++;
}

/* If its queue cannot grow, a job goes by way of the timers, where it has room. */
static moonq_state state_on_release(struct memory_store *store, const moonq_job *job) {
    return job->due_ns <= store->now.wall_ns && reserve_ready(lane_of(store, job), job) ? MOONQ_STATE_READY
                                                                                        : MOONQ_STATE_SCHEDULED;
}

void waiting_admit_directly(struct memory_store *store, moonq_job *job, const moonq_job **outcomes) {
    job->state = (uint8_t)(job_constraints(job) ? MOONQ_STATE_BLOCKED : state_on_release(store, job));
    register_job(store, job);
    if (job_constraints(job)) {
        store->blocked_count++;
        bonds_tie(store, job, outcomes);
    } else {
        place(store, job);
    }
}

void waiting_admit_follow_up(struct memory_store *store, moonq_job *job) {
    waiting_catch_up(store);
    inbox_count_entry(&store->inbox, job->queue);
    job->due_ns = min_i64(job->due_ns, store->now.wall_ns);
    waiting_admit_directly(store, job, NULL);
}

void waiting_unblock(struct memory_store *store, moonq_job *job) {
    store->blocked_count--;
    set_state(store, job, state_on_release(store, job));
    place(store, job);
    signal_listener(store, STORE_WORK_ARRIVED);
}

void waiting_schedule(struct memory_store *store, moonq_job *job) {
    set_state(store, job, MOONQ_STATE_SCHEDULED);
    place(store, job);
}

/* Without memory the rest stay among the arrivals, for a later request to place. */
static bool admit_arrivals(struct memory_store *store) {
    struct ring *arrivals = &store->arrivals;
    while (arrivals->count > 0 && reserve(store, ring_at(arrivals, 0))) {
        if (arrivals->count > PREFETCH_DISTANCE) {
            job_prefetch(ring_at(arrivals, PREFETCH_DISTANCE));
        }
        moonq_job *job = ring_pop(arrivals);
        register_job(store, job);
        place(store, job);
    }
    ring_shrink(arrivals);
    return arrivals->count == 0;
}

/* Jobs that would only line up in an empty lane can become that lane, and none of them needs to be touched. */
static bool adopt_arrivals(struct memory_store *store, struct lane *lane) {
    if (lane->plain.count > 0 || store->indexed || store->is_shutting_down) {
        return false;
    }
    struct ring empty = lane->plain;
    lane->plain = store->arrivals;
    store->arrivals = empty;
    lane->stats.jobs[MOONQ_STATE_READY] += lane->plain.count;
    store->totals.submitted += lane->plain.count;
    return true;
}

static void admit_inbox(struct memory_store *store) {
    if (!admit_arrivals(store) || atomic_load(&store->inbox.summary) == INBOX_EMPTY) {
        return;
    }
    int summary = inbox_collect(&store->inbox, &store->arrivals);
    for (size_t i = 0; i < PREFETCH_DISTANCE && i < store->arrivals.count; i++) {
        job_prefetch(ring_at(&store->arrivals, i));
    }
    if (summary >= 0 && adopt_arrivals(store, &store->lanes[summary])) {
        return;
    }
    bool slow = store->arrivals.count > QUICK_ADMISSION;
    admit_arrivals(store);
    if (slow) {
        store->now = clock_now(store->clock);
    }
}

static bool timer_is_due(const struct memory_store *store) {
    return store->timers.count > 0 && store->timers.entries[0].key <= store->now.monotonic_ns;
}

/* A job set for a wall time must wait on if that clock has been put back. */
static bool is_early_by_the_wall(const struct memory_store *store, const moonq_job *job) {
    return job->has_options && job_options(job)->at_wall_time && job->started_ns == 0 &&
           job->due_ns > store->now.wall_ns;
}

/* Returns false without memory. */
static bool fire_timer(struct memory_store *store) {
    moonq_job *job = store->timers.entries[0].item;
    if (!state_is_final(job->state) && !reserve_ready(lane_of(store, job), job)) {
        return false;
    }
    heap_pop(&store->timers);
    if (store->timers.count > 0) {
        job_prefetch(store->timers.entries[0].item);
    }
    if (release_if_tombstone(job)) {
        return true;
    }
    store->scheduled_count--;
    if (is_early_by_the_wall(store, job)) {
        push_timer(store, job);
    } else {
        set_state(store, job, MOONQ_STATE_READY);
        push_ready(lane_of(store, job), job);
    }
    return true;
}

void waiting_catch_up(struct memory_store *store) {
    admit_inbox(store);
    size_t fired = 0;
    while (timer_is_due(store) && fire_timer(store)) {
        fired++;
    }
    if (fired > QUICK_ADMISSION) {
        store->now = clock_now(store->clock);
    }
}

static bool has_ready(const struct lane *lane) {
    return lane->stats.jobs[MOONQ_STATE_READY] > 0 && lane->served && !lane->stats.paused;
}

/* When the rate allows the next start, which may be in the past. */
static int64_t next_start_ns(const struct lane *lane) {
    bool is_spent = lane->rate.count > 0 && lane->starts.count >= (uint64_t)lane->rate.count;
    return is_spent ? time_after(lane->starts.entries[0].key, lane->rate.period_ns) : 0;
}

static __attribute__((cold)) bool is_within_limits(const struct memory_store *store, struct lane *lane) {
    return (lane->concurrency == 0 || lane->stats.jobs[MOONQ_STATE_RUNNING] < (uint64_t)lane->concurrency) &&
           next_start_ns(lane) <= store->now.monotonic_ns && heap_reserve(&lane->starts, 1);
}

static __attribute__((cold)) void count_start(const struct memory_store *store, struct lane *lane) {
    while (lane->starts.count > 0 && lane->starts.entries[0].key <= store->now.monotonic_ns - lane->rate.period_ns) {
        heap_pop(&lane->starts);
    }
    heap_push(&lane->starts, store->now.monotonic_ns, NULL);
}

static bool can_start(const struct memory_store *store, struct lane *lane) {
    return has_ready(lane) && !lane->is_barred && (!lane->is_limited || is_within_limits(store, lane));
}

/* The inbox can stay shut while all that it holds would only line up behind a job that is here already. */
static bool must_catch_up(const struct memory_store *store) {
    int summary = atomic_load(&store->inbox.summary);
    if (summary == INBOX_MIXED || store->arrivals.count > 0 || timer_is_due(store)) {
        return true;
    }
    if (summary == INBOX_EMPTY) {
        return false;
    }
    struct lane *lane = &store->lanes[summary];
    return !can_start(store, lane) || lane->stats.jobs[MOONQ_STATE_READY] <= lane->ranked.count;
}

static moonq_job *pop_ready(struct lane *lane) {
    bool ranked_first = lane->ranked.count > 0 && (lane->ranked.entries[0].key < 0 || lane->plain.count == 0);
    if (ranked_first) {
        return heap_pop(&lane->ranked);
    }
    if (lane->plain.count > 1) {
        __builtin_prefetch(job_future(ring_at(&lane->plain, 1)), 1);
    }
    if (lane->plain.count > PREFETCH_DISTANCE) {
        job_prefetch(ring_at(&lane->plain, PREFETCH_DISTANCE));
    }
    moonq_job *job = ring_pop(&lane->plain);
    lane->first_turn++;
    ring_shrink(&lane->plain);
    return job;
}

moonq_job *waiting_take(struct memory_store *store) {
    if (must_catch_up(store)) {
        waiting_catch_up(store);
    }
    struct wrr_round round = {0};
    for (size_t i = 0; i < store->lane_count; i++) {
        if (can_start(store, &store->lanes[i])) {
            wrr_add(&round, &store->lanes[i].share);
        }
    }
    struct lane *lane = (struct lane *)wrr_pick(&round);
    if (!lane || !waiting_reserve_timers(store, 1)) {
        return NULL;
    }
    if (lane->rate.count > 0) {
        count_start(store, lane);
    }
    moonq_job *job;
    do {
        job = pop_ready(lane);
    } while (release_if_tombstone(job));
    return job;
}

bool waiting_can_start(struct memory_store *store) {
    for (size_t i = 0; i < store->lane_count; i++) {
        if (can_start(store, &store->lanes[i])) {
            return true;
        }
    }
    return store->arrivals.count > 0;
}

bool waiting_has_any(const struct memory_store *store) {
    bool any = store->scheduled_count + store->blocked_count + store->arrivals.count > 0;
    for (size_t i = 0; i < store->lane_count; i++) {
        any |= has_ready(&store->lanes[i]);
    }
    return any;
}

int64_t waiting_next_due_ns(const struct memory_store *store) {
    int64_t due_ns = store->scheduled_count > 0 ? store->timers.entries[0].key : NEVER;
    for (size_t i = 0; store->has_rates && i < store->lane_count; i++) {
        const struct lane *lane = &store->lanes[i];
        if (has_ready(lane) && next_start_ns(lane) > store->now.monotonic_ns) {
            due_ns = min_i64(due_ns, next_start_ns(lane));
        }
    }
    return due_ns;
}

/* Looks at the first job of each priority. Priorities that share a slot are taken for one. */
static int64_t oldest_ranked_ns(const struct heap *ranked) {
    const struct heap_entry *firsts[PRIORITIES_SEARCHED_FOR_AGE] = {0};
    for (size_t i = 0; i < ranked->count; i++) {
        const struct heap_entry *entry = &ranked->entries[i];
        const struct heap_entry **first = &firsts[(uint64_t)entry->key % PRIORITIES_SEARCHED_FOR_AGE];
        const moonq_job *job = entry->item;
        if ((!*first || entry->arrival < (*first)->arrival) && !state_is_final(job->state)) {
            *first = entry;
        }
    }
    int64_t oldest_ns = NEVER;
    for (size_t i = 0; i < PRIORITIES_SEARCHED_FOR_AGE; i++) {
        oldest_ns = firsts[i] ? min_i64(oldest_ns, ready_since_ns(firsts[i]->item)) : oldest_ns;
    }
    return oldest_ns;
}

int64_t waiting_oldest_ready_ns(struct lane *lane) {
    /* Otherwise every tally of a paused queue would pass over the same tombstones. */
    while (lane->plain.count > 0 && release_if_tombstone(ring_at(&lane->plain, 0))) {
        ring_pop(&lane->plain);
        lane->first_turn++;
    }
    int64_t plain_ns = lane->plain.count > 0 ? ready_since_ns(ring_at(&lane->plain, 0)) : NEVER;
    int64_t oldest_ns = min_i64(plain_ns, oldest_ranked_ns(&lane->ranked));
    return oldest_ns == NEVER ? 0 : oldest_ns;
}

static bool is_mostly_tombstones(size_t entries, size_t living) {
    return entries - living > living + TOMBSTONES_TOLERATED;
}

void waiting_cancel(struct memory_store *store, moonq_job *job) {
    struct lane *lane = lane_of(store, job);
    if (job->state == MOONQ_STATE_BLOCKED) {
        store->blocked_count--;
        archive_finish(store, job, MOONQ_STATE_CANCELLED);
        return;
    }
    store->scheduled_count -= job->state == MOONQ_STATE_SCHEDULED;
    archive_finish(store, job_retain(job), MOONQ_STATE_CANCELLED);
    if (is_mostly_tombstones(store->timers.count, store->scheduled_count)) {
        heap_filter(&store->timers, is_living);
    }
    if (is_mostly_tombstones(lane->plain.count + lane->ranked.count, lane->stats.jobs[MOONQ_STATE_READY])) {
        /* The last job keeps its turn, so that none slips behind a bookmark. */
        uint64_t end_turn = lane->first_turn + lane->plain.count;
        ring_filter(&lane->plain, is_living);
        lane->first_turn = end_turn - lane->plain.count;
        heap_filter(&lane->ranked, is_living);
    }
}

void waiting_close(struct memory_store *store) {
    for (size_t i = 0; i < store->lane_count; i++) {
        ring_filter(&store->lanes[i].plain, is_living);
        ring_free(&store->lanes[i].plain);
        heap_filter(&store->lanes[i].ranked, is_living);
        heap_free(&store->lanes[i].ranked);
        heap_free(&store->lanes[i].starts);
    }
    heap_filter(&store->timers, is_living);
    heap_free(&store->timers);
    while (store->arrivals.count > 0) {
        job_release(ring_pop(&store->arrivals));
    }
    ring_free(&store->arrivals);
}
