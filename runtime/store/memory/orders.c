/* Cancelling, retrying and purging. */
#include "store/memory/state.h"

void orders_cancel_running(struct memory_store *store, const moonq_filter *filter) {
    for (struct store_claim *claim = store->claims.first; claim; claim = claim->next) {
        if (filter_matches(filter, claim->job) && !atomic_exchange(&claim->cancelled, true)) {
            inbox_bar_children(&store->inbox, claim);
            signal_listener(store, STORE_CLAIM_REVOKED);
        }
    }
    waiting_catch_up(store);
}

/* One that was running may have ended during a break. */
static moonq_code cancel(struct memory_store *store, moonq_job *job, struct store_command *command) {
    if (job->state != MOONQ_STATE_RUNNING && !state_is_final(job->state)) {
        waiting_cancel(store, job);
    }
    command->bulk.count++;
    return MOONQ_OK;
}

static bool has_key_conflict(struct memory_store *store, const moonq_job *failed, struct store_command *command) {
    const char *unique = job_constraints(failed) ? job_constraints(failed)->unique : NULL;
    struct unique_owner holder;
    if (!unique || !unique_find_holder(store, failed->queue, unique, &holder) || holder.status == OWNER_HAS_FINISHED) {
        return false;
    }
    command->bulk.key_conflicts++;
    command->bulk.unique_owner = holder.id;
    return true;
}

/* Others may still hold the failed record, so a fresh copy takes its place. */
static moonq_code retry(struct memory_store *store, moonq_job *failed, struct store_command *command) {
    if (has_key_conflict(store, failed, command)) {
        return MOONQ_OK;
    }
    moonq_job *fresh = job_copy_fresh(failed);
    if (!fresh || !waiting_reserve_timers(store, 1)) {
        job_release(fresh);
        return error_no_memory(command->request.error);
    }
    fresh->due_ns = due_time_on_retry_ns(failed);
    bonds_hand_on(store, fresh);
    archive_forget(store, failed);
    inbox_count_entry(&store->inbox, fresh->queue);
    waiting_admit_directly(store, fresh, NULL);
    command->bulk.count++;
    return MOONQ_OK;
}

static moonq_code purge(struct memory_store *store, moonq_job *job, struct store_command *command) {
    if (!state_is_final(job->state)) {
        waiting_cancel(store, job);
    }
    if (job_constraints(job) && job_constraints(job)->unique) {
        unique_let_go(store, job);
    }
    archive_forget(store, job);
    command->bulk.count++;
    return MOONQ_OK;
}

moonq_code orders_apply(struct memory_store *store, const struct ring *matches, struct store_command *command) {
    static moonq_code (*const ACTS[])(struct memory_store *, moonq_job *, struct store_command *) = {
        [STORE_CANCEL] = cancel, [STORE_RETRY] = retry, [STORE_PURGE] = purge};
    if (command->kind == STORE_RETRY && store->is_shutting_down) {
        return refuse_during_shutdown(command->request.error);
    }
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < matches->count && !code; i++) {
        code = ACTS[command->kind](store, ring_at(matches, i), command);
        break_if_due(store);
    }
    return code;
}
