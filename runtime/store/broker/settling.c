/* Storing outcomes: a letter's successors are put, and then it is settled. Letters go together until a call achieves
 * nothing. Each of those is then tried alone, with its claim kept up, so that one which the store never takes holds up
 * no other and does not run again early. */
#include "store/broker/state.h"

enum { MOST_RETRYING = 256, FAILURES_BEFORE_DROPPING_THE_DELAY = 3, FAILURES_BEFORE_LOGGING = 4 };

/* A message that is released may come straight back, and its job would then run in a tight loop. */
static const int64_t PAUSE_BEFORE_RELEASE_NS = MOONQ_SECOND;

/* The next that is to be put, or NULL. An on_failure job must not be stored for a failure that is then refused. */
static struct outgoing *next_successor(const struct letter *letter) {
    for (size_t i = 0; i < 2 && !letter->is_lost; i++) {
        if (letter->successors[i] && !letter->successors[i]->message.is_stored) {
            return letter->successors[i];
        }
    }
    return NULL;
}

/* Settles letters of this list. Nothing has been taken out of the rings, which are in the same order. */
static moonq_code settle(struct broker *broker, struct letters *list, const struct ring *letters,
                         const struct ring *claims) {
    int64_t started_ns = os_monotonic_ns();
    moonq_code code = broker->methods->settle(broker->store, claims->items, claims->count, &broker->trouble);
    if (code) {
        return broker_check(broker, code);
    }
    /* No jobs are taken until these have gone, so shorter calls would only add round trips. */
    chunk_size_adapt(&broker->settle_size, claims->count, os_monotonic_ns() - started_ns, false);
    store_note_progress(&broker->io.interface);
    if (!broker->failed_puts.first) {
        broker->waiting_pause = (struct backoff){0};
    }
    for (size_t i = 0; i < letters->count; i++) {
        struct letter *letter = ring_at(letters, i);
        TAILQ_REMOVE(list, letter, link);
        letter_free(letter);
    }
    return MOONQ_OK;
}

/* The letters of one call, and in the same order their messages or their claims. */
struct chunk {
    struct ring letters;
    struct ring items;
};

static bool chunk_add(struct chunk *chunk, struct letter *letter, void *item) {
    return ring_reserve(&chunk->letters, 1) && ring_push(&chunk->items, item) && ring_push(&chunk->letters, letter);
}

static void chunk_free(struct chunk *chunk) {
    ring_free(&chunk->letters);
    ring_free(&chunk->items);
}

/* ---- Together ---- */

static void retry_later(struct broker *broker, struct letter *letter) {
    if (TAILQ_EMPTY(&broker->retrying)) {
        broker->retrying_pause = (struct backoff){0};
        backoff_note(&broker->retrying_pause, true, 0);
    }
    letter->failures = 1;
    letter_move(letter, &broker->leaving, &broker->retrying);
}

static void retry_all_later(struct broker *broker, const struct chunk *chunk) {
    for (size_t i = 0; i < chunk->letters.count; i++) {
        retry_later(broker, ring_at(&chunk->letters, i));
    }
}

static bool is_any_stored(const struct ring *messages) {
    bool found = false;
    for (size_t i = 0; i < messages->count; i++) {
        found |= ((const moonq_store_message *)ring_at(messages, i))->is_stored;
    }
    return found;
}

/* Fails only if it has stored nothing. */
static moonq_code put_chunk(struct broker *broker) {
    struct chunk chunk = {0};
    size_t weight = 0;
    moonq_code code = MOONQ_OK;
    for (struct letter *letter = TAILQ_FIRST(&broker->leaving); letter && !code && weight < broker->put_size.limit;
         letter = TAILQ_NEXT(letter, link)) {
        struct outgoing *successor = next_successor(letter);
        if (successor && !chunk_add(&chunk, letter, &successor->message)) {
            code = error_no_memory(&broker->trouble);
            retry_later(broker, letter);
            break;
        }
        weight += successor ? chunk_weight(successor->message.size) : 0;
    }
    moonq_code failure = chunk.items.count > 0 ? broker_put(broker, &chunk.items) : MOONQ_OK;
    if (failure && !is_any_stored(&chunk.items)) {
        retry_all_later(broker, &chunk);
        code = failure;
    }
    chunk_free(&chunk);
    return code;
}

static moonq_code settle_chunk(struct broker *broker) {
    struct chunk chunk = {0};
    moonq_code code = MOONQ_OK;
    for (struct letter *letter = TAILQ_FIRST(&broker->leaving); letter && chunk.items.count < broker->settle_size.limit;
         letter = TAILQ_NEXT(letter, link)) {
        if (!next_successor(letter) && !chunk_add(&chunk, letter, letter->claim)) {
            code = error_no_memory(&broker->trouble);
            retry_later(broker, letter);
            break;
        }
    }
    moonq_code failure =
        chunk.items.count > 0 ? settle(broker, &broker->leaving, &chunk.letters, &chunk.items) : MOONQ_OK;
    if (failure) {
        retry_all_later(broker, &chunk);
        code = failure;
    }
    chunk_free(&chunk);
    return code;
}

static void release_lost(struct broker *broker, struct letters *list) {
    int64_t now_ns = os_monotonic_ns();
    for (struct letter *letter = TAILQ_FIRST(list), *next; letter; letter = next) {
        next = TAILQ_NEXT(letter, link);
        if (letter->is_lost && letter->release_ns <= now_ns) {
            TAILQ_REMOVE(list, letter, link);
            letter_release(broker, letter);
        }
    }
}

moonq_code letters_flush(struct broker *broker) {
    int64_t until_ns = os_monotonic_ns() + broker->put_size.aim_ns;
    moonq_code result = MOONQ_OK;
    release_lost(broker, &broker->leaving);
    for (bool has_time = true; has_time && !TAILQ_EMPTY(&broker->leaving); has_time = os_monotonic_ns() < until_ns) {
        moonq_code putting = put_chunk(broker);
        moonq_code settling = settle_chunk(broker);
        result = is_passing(settling) ? settling : is_passing(putting) ? putting : result;
    }
    return result;
}

/* ---- Alone ---- */

/* The delay may be what the store objects to. The job's own time is inside the message, so it still starts no sooner.
 */
static bool drop_delay(struct outgoing *outgoing) {
    bool had_delay = outgoing && outgoing->message.due_ns != 0;
    if (had_delay) {
        outgoing->message.due_ns = 0;
    }
    return had_delay;
}

/* If nothing helps, the letter's message stays where it is. */
static void cope_with_refusal(struct broker *broker, struct letter *letter) {
    struct outgoing *refused = next_successor(letter);
    if (refused && (drop_delay(refused) || envelope_shorten(refused, &broker->arena))) {
        return;
    }
    if (refused && refused == letter->successors[1]) {
        io_thread_log(&broker->io, MOONQ_LOG_ERROR, "an on_failure job could not be stored: %s",
                      broker->trouble.message);
        outgoing_free(refused);
        letter->successors[1] = NULL;
        return;
    }
    io_thread_log(&broker->io, MOONQ_LOG_ERROR, "the outcome of a job could not be stored, so it will run again: %s",
                  broker->trouble.message);
    letter->is_lost = true;
    letter->release_ns = os_monotonic_ns() + PAUSE_BEFORE_RELEASE_NS;
}

static void cope_with_failure(struct broker *broker, struct letter *letter, moonq_code code) {
    letter->failures++;
    if (letter->failures >= FAILURES_BEFORE_DROPPING_THE_DELAY) {
        drop_delay(next_successor(letter));
    }
    if (letters_are_backed_up(broker)) {
        broker_report(broker, code);
    } else if (letter->failures >= FAILURES_BEFORE_LOGGING && !broker->has_logged_retrying && !broker->told) {
        io_thread_log(&broker->io, MOONQ_LOG_ERROR,
                      "the outcome of a job has yet to be stored, and is being tried again: %s",
                      broker->trouble.message);
        broker->has_logged_retrying = true;
    }
    letter_move(letter, &broker->retrying, &broker->retrying);
}

/* Makes the letter's next call. It is freed if that was the last, and has succeeded. */
static moonq_code call_alone(struct broker *broker, struct letter *letter) {
    struct outgoing *successor = next_successor(letter);
    struct chunk chunk = {0};
    moonq_code code;
    if (!chunk_add(&chunk, letter, successor ? (void *)&successor->message : letter->claim)) {
        code = error_no_memory(&broker->trouble);
    } else if (successor) {
        code = broker_put(broker, &chunk.items);
    } else {
        code = settle(broker, &broker->retrying, &chunk.letters, &chunk.items);
    }
    chunk_free(&chunk);
    return code;
}

static struct letter *first_to_retry(const struct broker *broker) {
    struct letter *letter = TAILQ_FIRST(&broker->retrying);
    while (letter && letter->is_lost) {
        letter = TAILQ_NEXT(letter, link);
    }
    return letter;
}

/* The pause after a slow failure is as long again, so that the thread has time for other jobs. */
void letters_retry(struct broker *broker) {
    letters_extend(broker);
    release_lost(broker, &broker->retrying);
    int64_t started_ns = os_monotonic_ns();
    moonq_code code = MOONQ_OK;
    struct letter *letter;
    while ((letter = first_to_retry(broker)) && !is_passing(code) &&
           os_monotonic_ns() < started_ns + broker->put_size.aim_ns) {
        code = call_alone(broker, letter);
        if (is_passing(code)) {
            cope_with_failure(broker, letter, code);
        } else if (code) {
            cope_with_refusal(broker, letter);
        }
    }
    backoff_note(&broker->retrying_pause, is_passing(code) || !letter, os_monotonic_ns() - started_ns);
    broker->has_logged_retrying &= !TAILQ_EMPTY(&broker->retrying);
}

bool letters_are_backed_up(const struct broker *broker) {
    size_t count = 0;
    for (const struct letter *letter = TAILQ_FIRST(&broker->retrying); letter && count < MOST_RETRYING;
         letter = TAILQ_NEXT(letter, link)) {
        count++;
    }
    return count == MOST_RETRYING || !TAILQ_EMPTY(&broker->leaving);
}
