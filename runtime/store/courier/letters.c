/* The messages that this process has claimed, from their delivery until they leave. */
#include "store/courier/state.h"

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

static void release_claim(struct courier *courier, void *claim) {
    if (courier->methods->release) {
        courier->methods->release(courier->store, claim);
    }
}

void letter_release(struct courier *courier, struct letter *letter) {
    release_claim(courier, letter->claim);
    letter_free(letter);
}

/* ---- Arriving ---- */

static struct lane *find_lane(struct courier *courier, const char *name) {
    for (size_t i = 0; i < count_lanes(courier); i++) {
        if (strcmp(courier->lanes[i].queue->name, name) == 0) {
            return &courier->lanes[i];
        }
    }
    return NULL;
}

/* Returns false without memory. */
static bool bury(struct courier *courier, struct letter *letter, const moonq_store_delivery *delivery,
                 moonq_error *reason) {
    bool was_dead = strcmp(delivery->queue, MOONQ_DEAD_LETTERS) == 0;
    error_prefix(reason, "not a job: ");
    letter->successors[0] = envelope_bury((struct slice){delivery->data, delivery->size}, slice_of(reason->message));
    if (!letter->successors[0]) {
        return false;
    }
    if (!was_dead) {
        courier_log(courier, MOONQ_LOG_ERROR, "a message in queue %s goes to the dead letters; %s", delivery->queue,
                    reason->message);
    }
    struct letters *list = was_dead ? &courier->dead : &courier->leaving;
    TAILQ_INSERT_TAIL(list, letter, link);
    return true;
}

/* Returns false without memory, and the letter is then in no list. */
static bool take_in(struct courier *courier, struct letter *letter, const moonq_store_delivery *delivery) {
    struct lane *lane = find_lane(courier, delivery->queue);
    int64_t now_ns = clock_real_ns();
    *letter = (struct letter){
        .claim = delivery->claim, .arrived_ns = now_ns, .expires_ns = time_after(now_ns, courier->host.lease_ns)};
    moonq_error reason;
    moonq_code code = envelope_open(courier, delivery, lane, letter, &reason);
    if (code) {
        return code == MOONQ_INVALID && bury(courier, letter, delivery, &reason);
    }
    struct letters *list = lane ? &lane->arrivals : &courier->dead;
    TAILQ_INSERT_TAIL(list, letter, link);
    if (lane) {
        courier->is_wary = letter_is_suspect(courier, letter);
    }
    return true;
}

/* The store is within a method, so a claim cannot be released here. Only a store that delivers late can outrun the room
 * that letters_claim has made, and then the claim is left to run out. */
void letters_deliver(const moonq_store_host *host, const moonq_store_delivery *delivery) {
    struct courier *courier = (struct courier *)((char *)host - offsetof(struct courier, host));
    struct letter *letter = malloc(sizeof *letter);
    courier->delivery_count++;
    /* Even if it is of no use, the claim that it has answered must be made again. */
    courier->has_new_arrival = true;
    if (!letter || !take_in(courier, letter, delivery)) {
        free(letter);
        (void)ring_push(&courier->unread, delivery->claim);
    }
}

moonq_code letters_release_unread(struct courier *courier) {
    moonq_code code = courier->unread.count > 0 ? error_no_memory(&courier->trouble) : MOONQ_OK;
    while (courier->unread.count > 0) {
        release_claim(courier, ring_pop(&courier->unread));
    }
    return code;
}

moonq_code letters_claim(struct courier *courier, const char *queue, size_t most) {
    if (!ring_reserve(&courier->unread, most)) {
        return error_no_memory(&courier->trouble);
    }
    moonq_code code = courier_check(courier, courier->methods->claim(courier->store, queue, most, &courier->trouble));
    return code ? code : letters_release_unread(courier);
}

/* ---- Waiting ---- */

void letter_send_back(struct courier *courier, struct letter *letter, struct letters *from) {
    if (!letter->successors[0] && letter->job) {
        letter->successors[0] = envelope_seal_waiting(letter->job, letter->deaths);
    }
    letter->is_lost |= !letter->successors[0];
    letter_move(letter, from, &courier->leaving);
}

/* A suspect that waits for the other jobs to end would never run if it went back each time. */
int64_t letters_return_stale(struct courier *courier, int64_t before_ns) {
    int64_t first_ns = NEVER;
    for (struct lane *lane = courier->lanes; lane < courier->lanes + count_lanes(courier); lane++) {
        for (struct letter *letter = TAILQ_FIRST(&lane->arrivals), *next; letter; letter = next) {
            next = TAILQ_NEXT(letter, link);
            if (letter == courier->next_suspect && before_ns != NEVER) {
                continue;
            }
            if (letter->arrived_ns >= before_ns) {
                first_ns = time_earlier(first_ns, letter->arrived_ns);
                break;
            }
            courier->next_suspect = letter == courier->next_suspect ? NULL : courier->next_suspect;
            letter_send_back(courier, letter, &lane->arrivals);
        }
    }
    return first_ns;
}
