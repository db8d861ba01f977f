/* Retrying failed jobs, by going through the dead letters. Those that do not match are held until the end, so that
 * they do not come round again, and then put back. */
#include "store/broker/state.h"

enum { LETTERS_A_STRIDE = 256 };

/* In the query's `errand.serial`. */
enum { SEARCHING, SEARCH_OVER };

/* For how long a store may say that it does not yet know whether there are dead letters. */
static const int64_t LONGEST_CLAIM_NS = 60 * MOONQ_SECOND;

/* A job that fails again during the replay must not be retried for ever. */
static bool matches(const struct letter *letter, const struct store_query *query) {
    const moonq_job *job = letter->job;
    return job && job->state == MOONQ_STATE_FAILED && job->finished_ns <= query->now.wall_ns &&
           job->queue->index != UNLISTED_QUEUE && filter_matches(query->filter, job);
}

static moonq_code sort_out(struct broker *broker, struct store_query *query) {
    moonq_code code = MOONQ_OK;
    for (struct letter *letter; (letter = TAILQ_FIRST(&broker->dead));) {
        if (!matches(letter, query)) {
            letter_move(letter, &broker->dead, &broker->spared);
            continue;
        }
        letter->successors[0] = envelope_seal(letter->job, (struct fate){MOONQ_STATE_READY}, 0, NULL);
        query->count += letter->successors[0] != NULL;
        code = letter->successors[0] ? code : error_no_memory(&broker->trouble);
        letter_send_back(broker, letter, &broker->dead);
    }
    return code;
}

static void put_back_spared(struct broker *broker) {
    while (!TAILQ_EMPTY(&broker->spared)) {
        letter_send_back(broker, TAILQ_FIRST(&broker->spared), &broker->spared);
    }
}

static moonq_code search(struct broker *broker, struct store_query *query) {
    moonq_code code = letters_claim(broker, MOONQ_DEAD_LETTERS, LETTERS_A_STRIDE);
    if (code == MOONQ_TIMEOUT && os_monotonic_ns() < query->errand.arrived_ns + LONGEST_CLAIM_NS) {
        return MOONQ_OK;
    }
    query->errand.arrived_ns = os_monotonic_ns();
    bool has_found_any = !TAILQ_EMPTY(&broker->dead);
    moonq_code sorting = sort_out(broker, query);
    bool is_over = !has_found_any || (query->filter->has_id && query->count > 0);
    query->errand.serial = is_over ? SEARCH_OVER : SEARCHING;
    return sorting ? sorting : code;
}

/* It searches only while nothing is leaving. Dead letters that have yet to be put, such as those that an earlier replay
 * has spared, would be missed. */
bool broker_replay(struct broker *broker, struct store_query *query) {
    letters_extend(broker);
    bool searches = query->errand.serial == SEARCHING && TAILQ_EMPTY(&broker->leaving);
    query->code = searches ? search(broker, query) : MOONQ_OK;
    query->code = query->code ? query->code : letters_flush(broker);
    tell_listener(broker, STORE_WORK_ARRIVED);
    if (!query->code && (query->errand.serial == SEARCHING || !TAILQ_EMPTY(&broker->leaving))) {
        store_note_progress(&broker->interface);
        return true;
    }
    put_back_spared(broker);
    if (!query->code && query->filter->has_id && query->count == 0) {
        query->code = error_set(&broker->trouble, MOONQ_NOT_FOUND, "no dead letter has that id");
    }
    return false;
}
