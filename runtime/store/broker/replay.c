/* Retrying failed jobs, by going through the dead letters. Those that do not match are held until the end, so that
 * they do not come round again, and then put back. */
#include "store/broker/state.h"

enum { LETTERS_A_STRIDE = 256 };

/* For how long a store may say that it does not yet know whether there are dead letters. */
static const int64_t LONGEST_CLAIM_NS = 60 * MOONQ_SECOND;

/* A job that fails again during the replay must not be retried for ever. */
static bool matches(const struct letter *letter, const struct store_command *command) {
    const moonq_job *job = letter->job;
    return job && job->state == MOONQ_STATE_FAILED && job->finished_ns <= command->request.now.wall_ns &&
           job->queue->index != UNLISTED_QUEUE && filter_matches(command->bulk.filter, job);
}

static moonq_code sort_out(struct broker *broker, struct store_command *command) {
    moonq_code code = MOONQ_OK;
    for (struct letter *letter; (letter = TAILQ_FIRST(&broker->dead));) {
        if (!matches(letter, command)) {
            letter_move(letter, &broker->dead, &broker->spared);
            continue;
        }
        letter->successors[0] = envelope_seal(letter->job, (struct next_state){MOONQ_STATE_READY}, 0, NULL);
        command->bulk.count += letter->successors[0] != NULL;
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

static moonq_code search(struct broker *broker, struct store_command *command) {
    moonq_code code = letters_claim(broker, MOONQ_DEAD_LETTERS, LETTERS_A_STRIDE);
    if (code == MOONQ_TIMEOUT && os_monotonic_ns() < command->request.arrived_ns + LONGEST_CLAIM_NS) {
        return MOONQ_OK;
    }
    command->request.arrived_ns = os_monotonic_ns();
    bool has_found_any = !TAILQ_EMPTY(&broker->dead);
    moonq_code sorting = sort_out(broker, command);
    broker_request_of(&command->request)->has_searched_all =
        !has_found_any || (command->bulk.filter->has_id && command->bulk.count > 0);
    return sorting ? sorting : code;
}

/* It searches only while nothing is leaving. Dead letters that have yet to be put, such as those that an earlier replay
 * has spared, would be missed. */
bool broker_replay(struct broker *broker, struct store_command *command) {
    letters_extend(broker);
    bool searches = !broker_request_of(&command->request)->has_searched_all && TAILQ_EMPTY(&broker->leaving);
    command->request.code = searches ? search(broker, command) : MOONQ_OK;
    command->request.code = command->request.code ? command->request.code : letters_flush(broker);
    io_thread_signal(&broker->io, STORE_WORK_ARRIVED);
    if (!command->request.code &&
        (!broker_request_of(&command->request)->has_searched_all || !TAILQ_EMPTY(&broker->leaving))) {
        store_note_progress(&broker->io.interface);
        return true;
    }
    put_back_spared(broker);
    if (!command->request.code && command->bulk.filter->has_id && command->bulk.count == 0) {
        command->request.code = error_set(&broker->trouble, MOONQ_NOT_FOUND, "no dead letter has that id");
    }
    return false;
}
