/* The messages that this process has claimed, from their delivery until they leave. */
#include "store/broker/state.h"

#include <stdlib.h>

void letter_drop_successors(struct letter *letter) {
    outgoing_free(letter->successors[0]);
    outgoing_free(letter->successors[1]);
    letter->successors[0] = NULL;
    letter->successors[1] = NULL;
}

void letter_free(struct letter *letter) {
    job_release(letter->job);
    letter_drop_successors(letter);
    free(letter);
}

static void release_claim(struct broker *broker, void *claim) {
    if (broker->methods->release) {
        broker->methods->release(broker->store, claim);
    }
}

void letter_release(struct broker *broker, struct letter *letter) {
    release_claim(broker, letter->claim);
    letter_free(letter);
}

/* ---- Arriving ---- */

static struct lane *find_lane(struct broker *broker, const char *name) {
    for (size_t i = 0; i < count_lanes(broker); i++) {
        if (strcmp(broker->lanes[i].queue->name, name) == 0) {
            return &broker->lanes[i];
        }
    }
    return NULL;
}

/* Returns false without memory. */
static bool bury(struct broker *broker, struct letter *letter, const moonq_store_delivery *delivery,
                 moonq_error *reason) {
    bool was_dead = strcmp(delivery->queue, MOONQ_DEAD_LETTERS) == 0;
    error_prefix(reason, "not a job: ");
    letter->successors[0] = envelope_bury((struct slice){delivery->data, delivery->size}, slice_of(reason->message));
    if (!letter->successors[0]) {
        return false;
    }
    if (!was_dead) {
        io_thread_log(&broker->io, MOONQ_LOG_ERROR, "a message in queue %s goes to the dead letters; %s",
                      delivery->queue, reason->message);
    }
    struct letters *list = was_dead ? &broker->dead : &broker->leaving;
    TAILQ_INSERT_TAIL(list, letter, link);
    return true;
}

/* Returns false without memory, and the letter is then in no list. */
static bool take_in(struct broker *broker, struct letter *letter, const moonq_store_delivery *delivery) {
    struct lane *lane = find_lane(broker, delivery->queue);
    int64_t now_ns = os_monotonic_ns();
    *letter = (struct letter){
        .claim = delivery->claim, .arrived_ns = now_ns, .expires_ns = time_after(now_ns, broker->host.lease_ns)};
    moonq_error reason;
    moonq_code code = envelope_open(broker, delivery, lane, letter, &reason);
    if (code) {
        return code == MOONQ_INVALID && bury(broker, letter, delivery, &reason);
    }
    struct letters *list = lane ? &lane->arrivals : &broker->dead;
    TAILQ_INSERT_TAIL(list, letter, link);
    if (lane) {
        broker->is_wary = letter_is_suspect(broker, letter);
    }
    return true;
}

/* The store is within a method, so a claim cannot be released here. Only a store that delivers late can outrun the room
 * that letters_claim has made, and then the claim is left to run out. */
void letters_deliver(const moonq_store_host *host, const moonq_store_delivery *delivery) {
    struct broker *broker = (struct broker *)((char *)host - offsetof(struct broker, host));
    struct letter *letter = malloc(sizeof *letter);
    broker->delivery_count++;
    /* Even if it is of no use, the claim that it has answered must be made again. */
    broker->has_new_arrival = true;
    if (!letter || !take_in(broker, letter, delivery)) {
        free(letter);
        (void)ring_push(&broker->unread, delivery->claim);
    }
}

moonq_code letters_release_unread(struct broker *broker) {
    moonq_code code = broker->unread.count > 0 ? error_no_memory(&broker->trouble) : MOONQ_OK;
    while (broker->unread.count > 0) {
        release_claim(broker, ring_pop(&broker->unread));
    }
    return code;
}

moonq_code letters_claim(struct broker *broker, const char *queue, size_t most) {
    if (!ring_reserve(&broker->unread, most)) {
        return error_no_memory(&broker->trouble);
    }
    moonq_code code = broker_check(broker, broker->methods->claim(broker->store, queue, most, &broker->trouble));
    return code ? code : letters_release_unread(broker);
}

/* ---- Waiting ---- */

void letter_send_back(struct broker *broker, struct letter *letter, struct letters *from) {
    if (!letter->successors[0] && letter->job) {
        letter->successors[0] = envelope_seal_waiting(letter->job, letter->crash_count);
    }
    letter->is_lost |= !letter->successors[0];
    letter_move(letter, from, &broker->leaving);
}

/* A suspect that waits for the other jobs to end would never run if it went back each time. */
int64_t letters_return_stale(struct broker *broker, int64_t before_ns) {
    int64_t first_ns = NEVER;
    for (struct lane *lane = broker->lanes; lane < broker->lanes + count_lanes(broker); lane++) {
        for (struct letter *letter = TAILQ_FIRST(&lane->arrivals), *next; letter; letter = next) {
            next = TAILQ_NEXT(letter, link);
            if (letter == broker->next_suspect && before_ns != NEVER) {
                continue;
            }
            if (letter->arrived_ns >= before_ns) {
                first_ns = min_i64(first_ns, letter->arrived_ns);
                break;
            }
            broker->next_suspect = letter == broker->next_suspect ? NULL : broker->next_suspect;
            letter_send_back(broker, letter, &lane->arrivals);
        }
    }
    return first_ns;
}
