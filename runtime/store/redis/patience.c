/* How long the store waits for a server, and what becomes of the errands meanwhile. */
#include "base/units.h"
#include "store/redis/state.h"

static const int64_t SWEEP_PERIOD_NS = 20 * MOONQ_MILLISECOND;
static const int64_t LEAST_PATIENCE_NS = 200 * MOONQ_MILLISECOND;

/* There must be time left to connect again before an errand fails or a lease runs out. */
int64_t patience_ns(const struct redis_store *store) {
    int64_t longest_ns = min_i64(store->settings->timeout_ns / 2, store->setup.settings->limits.lease_ns / 4);
    return max_i64(longest_ns, LEAST_PATIENCE_NS);
}

static bool is_trip(struct store_errand *errand) {
    return !errand->is_query && batch_of(errand)->put_count == 0;
}

/* Neither a trip that has no outcome to tell, nor the closing stats, should hold up a shutdown. */
static bool is_dispensable(struct store_errand *errand) {
    if (errand->is_query) {
        return errand->is_late && query_of(errand)->action == STORE_TALLY;
    }
    return is_trip(errand) && batch_of(errand)->settle_count == 0;
}

/* What keeps a line of errands waiting. */
struct delay {
    int64_t since_ns; /* when the last progress was made */
    const moonq_error *trouble;
};

static struct delay delay_of(struct redis_store *store) {
    return (struct delay){atomic_load(&store->interface.progressed_ns), &store->trouble};
}

/* A trip waits for as long as there are workers. */
static bool has_run_out(struct redis_store *store, struct store_errand *errand, struct delay delay, int64_t now_ns) {
    errand->patient |= is_trip(errand);
    int64_t timeout_ns = delay.trouble->code && is_dispensable(errand) ? 0 : store->settings->timeout_ns;
    return time_after(max_i64(tray_waits_since_ns(&store->tray, errand), delay.since_ns), timeout_ns) <= now_ns;
}

static void fail(struct redis_store *store, struct store_errand *errand, const moonq_error *trouble) {
    moonq_error error = *trouble;
    if (!error.code) {
        error_describe(&error, MOONQ_UNAVAILABLE, "Redis has not answered within %s",
                       duration_format(store->settings->timeout_ns).text);
    }
    error.code = error.code == MOONQ_NO_MEMORY ? error.code : MOONQ_UNAVAILABLE;
    if (errand->may_be_done && !is_trip(errand)) {
        error.code = MOONQ_UNKNOWN;
        error_suffix(&error, "; it may have done what was asked");
    }
    if (errand->is_prepared && errand->is_query) {
        query_withdraw_answer(query_of(errand));
    } else if (errand->is_prepared) {
        large_puts_forget(store, batch_of(errand));
        puts_conclude(batch_of(errand), false);
    }
    errand_fail(errand, error.code, error.message, false);
}

/* Returns whether it has failed any. */
static bool sweep(struct redis_store *store, struct line *line, struct delay delay, int64_t now_ns) {
    bool has_failed_any = false;
    struct line all = {0};
    line_join(&all, line);
    while (all.first) {
        struct store_errand *errand = line_pop(&all);
        if (has_run_out(store, errand, delay, now_ns)) {
            fail(store, errand, delay.trouble);
            has_failed_any = true;
        } else {
            line_push(line, errand);
        }
    }
    return has_failed_any;
}

static bool is_awaited(struct redis_store *store, int64_t now_ns) {
    struct store_errand *errand = store->serving.first;
    while (errand && has_run_out(store, errand, delay_of(store), now_ns)) {
        errand = errand->next;
    }
    return errand != NULL;
}

static void note_what_may_be_done(struct redis_store *store) {
    for (struct store_errand *errand = store->serving.first; errand; errand = errand->next) {
        errand->may_be_done = store->may_have_written;
    }
}

int64_t patience_sweep_postponed(struct redis_store *store) {
    int64_t next_ns = NEVER;
    for (size_t i = 0; i < store->shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        if (shard->postponed.first && os_monotonic_ns() >= shard->next_sweep_ns) {
            shard->next_sweep_ns = os_monotonic_ns() + SWEEP_PERIOD_NS;
            sweep(store, &shard->postponed, (struct delay){shard->answered_ns, &shard->trouble}, os_monotonic_ns());
        }
        next_ns = min_i64(next_ns, shard->postponed.first ? shard->next_sweep_ns : NEVER);
    }
    return next_ns;
}

bool patience_wait(struct redis_store *store, int64_t until_ns) {
    loop_turn(store->loop, min_i64(until_ns, os_monotonic_ns() + SWEEP_PERIOD_NS));
    int64_t now_ns = os_monotonic_ns();
    if (now_ns < store->next_sweep_ns) {
        return true;
    }
    store->next_sweep_ns = now_ns + SWEEP_PERIOD_NS;
    thread_collect(store);
    for (size_t i = 0; i < LINE_COUNT; i++) {
        sweep(store, &store->waiting[i], delay_of(store), now_ns);
    }
    if (!is_awaited(store, now_ns)) {
        return !store->serving.first;
    }
    note_what_may_be_done(store);
    store->has_thinned |= sweep(store, &store->serving, delay_of(store), now_ns) && !store->may_have_written;
    return true;
}

void patience_give_up(struct redis_store *store) {
    note_what_may_be_done(store);
    while (store->serving.first) {
        fail(store, line_pop(&store->serving), &store->trouble);
    }
}
