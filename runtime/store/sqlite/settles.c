/* What becomes of the jobs that this process holds: their starts, progress and outcomes. Each change is conditional on
 * the claim's token. */
#include "store/next_state.h"
#include "store/sqlite/state.h"

#define IF_HELD "(SELECT place FROM held WHERE place = ? AND token = ?)"

static void write_fate(struct sqlite_store *store, const struct store_ack *settle, struct next_state next_state) {
    static const struct job_result BLANK = {0};
    const struct store_claim *claim = settle->claim;
    const struct job_result *result = next_state.takes_result ? settle->result : claim->job->result;
    result = result ? result : &BLANK;
    bool is_final = state_is_final(next_state.state);
    EXECUTE(store->database,
            "UPDATE OR FAIL jobs SET state = ?, turn = coalesce(?, turn), attempts = ?, started_at = ?, due_at = ?, "
            "finished_at = ?, error_kind = ?, error_message = ?, error_traceback = ?, value = ? WHERE place = ?",
            as_text(STATE_NAMES[next_state.state]), is_final ? as_integer(books_next_serial(store)) : as_null(),
            as_integer(next_state.attempts), as_integer(next_state.started_ns),
            as_integer(is_final ? 0 : next_state.time_ns), is_final ? as_integer(next_state.time_ns) : as_null(),
            as_text(result->kind ? KIND_NAMES[result->kind] : NULL), as_string(result->message),
            as_string(result->traceback), as_blob(result->value), as_integer(claim_place(claim)));
    lists_enter(store, claim_place(claim), (int)next_state.state);
}

/* The claims were checked when the transaction began. If the file still does not bear them out, nothing is committed,
 * and they are checked again. */
static void let_go(struct sqlite_store *store, struct run run) {
    if (run.first != 0 &&
        EXECUTE(store->database, "DELETE FROM held WHERE place BETWEEN ? AND ? AND holder = ?", as_integer(run.first),
                as_integer(run.last), as_integer(store->process)) != run.last - run.first + 1) {
        database_fail(store->database, TROUBLE_PASSING, MOONQ_UNAVAILABLE, "has been changed by another program");
        store->revocations = UNSET;
    }
}

static void write_settle(struct sqlite_store *store, struct store_ack *settle, struct run *held) {
    const struct store_claim *claim = settle->claim;
    settle->refused = true;
    if (!claim->job) {
        return;
    }
    if (claim->token == store->transaction.suspect.token) {
        store->transaction.suspect = (struct suspect){0};
        store->transaction.stirred = true;
    }
    if (atomic_load(&claim->lost)) {
        return;
    }
    let_go(store, run_add(held, claim_place(claim)));
    const struct job_constraints *constraints = job_constraints(claim->job);
    settle->is_superseded = constraints && constraints->unique && holders_is_superseded(store, claim_place(claim));
    struct next_state next_state = next_state_of(settle, store->now.wall_ns);
    write_fate(store, settle, next_state);
    if (settle->decision.is_snooze) {
        children_forget_outside_steps(store, claim_place(claim));
    }
    settle->refused = false;
    books_move(store, lane_of(store, claim->job->queue), claim->is_prefetched ? STATE_RESERVED : MOONQ_STATE_RUNNING,
               (int)next_state.state);
    store->books.totals.retried += next_state.state == MOONQ_STATE_SCHEDULED && settle->decision.is_retry;
    if (settle->failure_job && next_state.state == MOONQ_STATE_FAILED) {
        row_insert(store, settle->failure_job);
    }
}

void settles_write_start(struct sqlite_store *store, const struct store_claim *claim) {
    const moonq_job *job = claim->job;
    if (EXECUTE(store->database,
                "UPDATE jobs SET state = 'running', attempts = ?, started_at = ? WHERE place = " IF_HELD,
                as_integer(job->attempts), as_integer(job->started_ns), as_integer(claim_place(claim)),
                as_integer((int64_t)claim->token)) > 0) {
        books_move(store, lane_of(store, job->queue), STATE_RESERVED, MOONQ_STATE_RUNNING);
    }
}

static void write_holdings(struct sqlite_store *store, const struct store_sync *sync) {
    const struct store_renewals *renewals = sync->renewals;
    bool confirms = false;
    process_report_workers(store, renewals->workers);
    for (size_t i = 0; i < renewals->running_count; i++) {
        struct store_claim *claim = renewals->running[i];
        if (claim->is_prefetched) {
            settles_write_start(store, claim);
        }
        if (claim->needs_confirmation) {
            const struct lane *lane = lane_of(store, claim->job->queue);
            claim->is_paused = lane->paused || lane_is_barred(lane, store->now.monotonic_ns);
            confirms = true;
        }
    }
    if (renewals->running_count > 0) {
        process_renew_lease(store, confirms ? sync->start_window_ns : 0);
    }
}

static void write_progress(struct sqlite_store *store, const struct store_progress *update) {
    const struct progress *progress = update->progress;
    const struct store_claim *claim = claims_find(&store->io.claims, update->token);
    EXECUTE(store->database, "UPDATE jobs SET progress = ?, note = ? WHERE place = " IF_HELD,
            as_real(progress->fraction), as_text(progress->has_note ? progress->note : NULL),
            as_integer(claim ? claim_place(claim) : 0), as_integer((int64_t)update->token));
}

void settles_write(struct sqlite_store *store, struct store_sync *sync) {
    if (sync->renewals) {
        write_holdings(store, sync);
    }
    for (size_t i = 0; i < sync->progress_count; i++) {
        write_progress(store, &sync->progress[i]);
    }
    struct run held = {0};
    for (size_t i = 0; i < sync->ack_count; i++) {
        write_settle(store, &sync->acks[i], &held);
    }
    let_go(store, held);
    ties_release(store);
}
