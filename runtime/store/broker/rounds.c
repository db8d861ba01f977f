/* A trip of the depot. Once its outcomes have been sealed, nothing can fail it: the outcomes
 * become the courier's, which goes on trying to store them. */
#include "store/broker/state.h"

static void count_outcome(struct broker *broker, const struct store_settle *settle, moonq_state state) {
    struct store_tally *totals = &broker->totals;
    totals->succeeded += state == MOONQ_STATE_DONE;
    totals->failed += state == MOONQ_STATE_FAILED;
    totals->cancelled += state == MOONQ_STATE_CANCELLED;
    totals->retried += state == MOONQ_STATE_SCHEDULED && settle->decision.is_retry;
    totals->submitted += state == MOONQ_STATE_FAILED && settle->failure_job;
}

/* NULL if it has been settled before. */
static struct letter *letter_of(const struct store_settle *settle) {
    return settle->claim->job ? settle->claim->letter : NULL;
}

/* Returns false without memory. */
static bool seal_successors(const struct store_settle *settle, int64_t wall_ns) {
    const struct store_claim *claim = settle->claim;
    struct letter *letter = letter_of(settle);
    if (!letter || letter->is_lost) {
        return true;
    }
    struct fate fate = fate_of(settle, wall_ns);
    if (fate.state == MOONQ_STATE_DONE || fate.state == MOONQ_STATE_CANCELLED) {
        return true;
    }
    bool has_follow_up = fate.state == MOONQ_STATE_FAILED && settle->failure_job;
    letter->successors[0] =
        envelope_seal(claim->job, fate, claim->deaths, fate.takes_report ? settle->report : claim->job->report);
    letter->successors[1] = has_follow_up ? envelope_seal_waiting(settle->failure_job, 0) : NULL;
    return letter->successors[0] && (letter->successors[1] || !has_follow_up);
}

/* All or none, so that without memory the depot keeps the outcomes and brings them again. */
static bool seal_outcomes(const struct store_batch *batch) {
    bool has_memory = true;
    for (size_t i = 0; has_memory && i < batch->settle_count; i++) {
        has_memory = seal_successors(&batch->settles[i], batch->now.wall_ns);
    }
    for (size_t i = 0; !has_memory && i < batch->settle_count; i++) {
        struct letter *letter = letter_of(&batch->settles[i]);
        if (letter) {
            letter_drop_successors(letter);
        }
    }
    return has_memory;
}

static void take_settle(struct broker *broker, struct store_settle *settle, int64_t wall_ns) {
    struct letter *letter = letter_of(settle);
    settle->refused = !letter || letter->is_lost;
    if (!letter) {
        return;
    }
    TAILQ_INSERT_TAIL(&broker->leaving, letter, link);
    broker->suspect_token = settle->claim->token == broker->suspect_token ? 0 : broker->suspect_token;
    if (!settle->refused) {
        count_outcome(broker, settle, fate_of(settle, wall_ns).state);
    }
}

static void pass_on_losses(struct broker *broker) {
    bool is_new = false;
    for (struct store_claim *claim = broker->claims.first; claim; claim = claim->next) {
        is_new |= claim->letter->is_lost && !atomic_exchange(&claim->lost, true);
    }
    if (is_new) {
        tell_listener(broker, STORE_CLAIM_REVOKED);
    }
}

/* The depot stops a job whose claim goes unrenewed for a lease. The others go on. */
static void renew(struct broker *broker) {
    letters_extend(broker);
    for (struct store_claim *claim = broker->claims.first; claim; claim = claim->next) {
        claim->was_not_renewed = claim->letter->is_unextended;
    }
    pass_on_losses(broker);
}

void broker_serve_trip(struct broker *broker, struct store_batch *batch) {
    renew(broker);
    bool had_suspect = broker->suspect_token != 0;
    batch->now = clock_now(broker->setup.clock);
    if (!seal_outcomes(batch)) {
        moonq_code lack = error_no_memory(&broker->trouble);
        errand_fail(&batch->errand, lack, broker->trouble.message, false);
        return;
    }
    for (size_t i = 0; i < batch->settle_count; i++) {
        take_settle(broker, &batch->settles[i], batch->now.wall_ns);
    }
    letters_flush(broker);
    lock_acquire(&broker->lock);
    fates_conclude(&broker->claims, &broker->setup.listener, batch);
    if (atomic_load(&broker->winding_down) && broker->claims.count == 0) {
        tell_listener(broker, STORE_WOUND_DOWN);
    }
    lock_release(&broker->lock);
    broker->has_new_arrival |= batch->settle_count > 0 && (had_suspect || broker->next_suspect);
    broker_pick(broker, batch);
    batch->put_code = batch->put_count > 0 ? batch->put_code : MOONQ_OK;
    batch_give_refusal(batch);
    puts_conclude(batch, true);
    batch->done(batch);
}
