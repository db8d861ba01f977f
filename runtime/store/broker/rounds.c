/* A trip of the depot. Once its outcomes have been sealed, nothing can fail it: the outcomes
 * become the courier's, which goes on trying to store them. */
#include "store/broker/state.h"

static void count_outcome(struct broker *broker, const struct store_ack *settle, moonq_state state) {
    struct store_stats *totals = &broker->totals;
    totals->succeeded += state == MOONQ_STATE_DONE;
    totals->failed += state == MOONQ_STATE_FAILED;
    totals->cancelled += state == MOONQ_STATE_CANCELLED;
    totals->retried += state == MOONQ_STATE_SCHEDULED && settle->decision.is_retry;
    totals->submitted += state == MOONQ_STATE_FAILED && settle->failure_job;
}

/* NULL if it has been settled before. */
static struct letter *letter_of(const struct store_ack *settle) {
    return settle->claim->job ? broker_claim_of(settle->claim)->letter : NULL;
}

/* Returns false without memory. */
static bool seal_successors(const struct store_ack *settle, int64_t wall_ns) {
    const struct store_claim *claim = settle->claim;
    struct letter *letter = letter_of(settle);
    if (!letter || letter->is_lost) {
        return true;
    }
    struct next_state next_state = next_state_of(settle, wall_ns);
    if (next_state.state == MOONQ_STATE_DONE || next_state.state == MOONQ_STATE_CANCELLED) {
        return true;
    }
    bool has_follow_up = next_state.state == MOONQ_STATE_FAILED && settle->failure_job;
    letter->successors[0] = envelope_seal(claim->job, next_state, claim->crash_count,
                                          next_state.takes_result ? settle->result : claim->job->result);
    letter->successors[1] = has_follow_up ? envelope_seal_waiting(settle->failure_job, 0) : NULL;
    return letter->successors[0] && (letter->successors[1] || !has_follow_up);
}

/* All or none, so that without memory the depot keeps the outcomes and brings them again. */
static bool seal_outcomes(const struct store_sync *sync) {
    bool has_memory = true;
    for (size_t i = 0; has_memory && i < sync->ack_count; i++) {
        has_memory = seal_successors(&sync->acks[i], sync->request.now.wall_ns);
    }
    for (size_t i = 0; !has_memory && i < sync->ack_count; i++) {
        struct letter *letter = letter_of(&sync->acks[i]);
        if (letter) {
            letter_drop_successors(letter);
        }
    }
    return has_memory;
}

static void take_settle(struct broker *broker, struct store_ack *settle, int64_t wall_ns) {
    struct letter *letter = letter_of(settle);
    settle->refused = !letter || letter->is_lost;
    if (!letter) {
        return;
    }
    TAILQ_INSERT_TAIL(&broker->leaving, letter, link);
    broker->suspect_token = settle->claim->token == broker->suspect_token ? 0 : broker->suspect_token;
    if (!settle->refused) {
        count_outcome(broker, settle, next_state_of(settle, wall_ns).state);
    }
}

static void pass_on_losses(struct broker *broker) {
    bool is_new = false;
    for (struct store_claim *claim = broker->io.claims.first; claim; claim = claim->next) {
        is_new |= broker_claim_of(claim)->letter->is_lost && !atomic_exchange(&claim->lost, true);
    }
    if (is_new) {
        io_thread_signal(&broker->io, STORE_CLAIM_REVOKED);
    }
}

/* The depot stops a job whose claim goes unrenewed for a lease. The others go on. */
static void renew(struct broker *broker) {
    letters_extend(broker);
    for (struct store_claim *claim = broker->io.claims.first; claim; claim = claim->next) {
        claim->was_not_renewed = broker_claim_of(claim)->letter->is_unextended;
    }
    pass_on_losses(broker);
}

void broker_serve_trip(struct broker *broker, struct store_sync *sync) {
    renew(broker);
    bool had_suspect = broker->suspect_token != 0;
    sync->request.now = clock_now(broker->io.setup.clock);
    if (!seal_outcomes(sync)) {
        moonq_code lack = error_no_memory(&broker->trouble);
        io_thread_fail(&broker->io, &sync->request, lack, broker->trouble.message);
        return;
    }
    for (size_t i = 0; i < sync->ack_count; i++) {
        take_settle(broker, &sync->acks[i], sync->request.now.wall_ns);
    }
    letters_flush(broker);
    io_thread_apply_sync(&broker->io, sync);
    broker->has_new_arrival |= sync->ack_count > 0 && (had_suspect || broker->next_suspect);
    broker_pick(broker, sync);
    io_thread_complete(&broker->io, &sync->request);
}
