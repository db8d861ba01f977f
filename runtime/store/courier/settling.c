/* Storing outcomes: a letter's successors are put, and then it is settled. Letters go together until a call achieves
 * nothing. Each of those is then tried alone, with its claim kept up, so that one which the store never takes holds up
 * no other and does not run again early. */
#include "store/courier/state.h"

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
static moonq_code settle(struct courier *courier, struct letters *list, const struct ring *letters,
                         const struct ring *claims) {
    int64_t started_ns = clock_real_ns();
    moonq_code code = courier->methods->settle(courier->store, claims->items, claims->count, &courier->trouble);
    if (code) {
        return courier_check(courier, code);
    }
    /* No jobs are taken until these have gone, so shorter calls would only add round trips. */
    chunk_size_adapt(&courier->settle_size, claims->count, clock_real_ns() - started_ns, false);
    store_note_progress(&courier->interface);
    if (!courier->failed_puts.first) {
        courier->waiting_pause = (struct backoff){0};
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

static void retry_later(struct courier *courier, struct letter *letter) {
    if (TAILQ_EMPTY(&courier->retrying)) {
        courier->retrying_pause = (struct backoff){0};
        backoff_note(&courier->retrying_pause, true, 0);
    }
    letter->failures = 1;
    letter_move(letter, &courier->leaving, &courier->retrying);
}

static void retry_all_later(struct courier *courier, const struct chunk *chunk) {
    for (size_t i = 0; i < chunk->letters.count; i++) {
        retry_later(courier, ring_at(&chunk->letters, i));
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
static moonq_code put_chunk(struct courier *courier) {
    struct chunk chunk = {0};
    size_t weight = 0;
    moonq_code code = MOONQ_OK;
    for (struct letter *letter = TAILQ_FIRST(&courier->leaving); letter && !code && weight < courier->put_size.limit;
         letter = TAILQ_NEXT(letter, link)) {
        struct outgoing *successor = next_successor(letter);
        if (successor && !chunk_add(&chunk, letter, &successor->message)) {
            code = error_no_memory(&courier->trouble);
            retry_later(courier, letter);
            break;
        }
        weight += successor ? chunk_weight(successor->message.size) : 0;
    }
    moonq_code failure = chunk.items.count > 0 ? courier_put(courier, &chunk.items) : MOONQ_OK;
    if (failure && !is_any_stored(&chunk.items)) {
        retry_all_later(courier, &chunk);
        code = failure;
    }
    chunk_free(&chunk);
    return code;
}

static moonq_code settle_chunk(struct courier *courier) {
    struct chunk chunk = {0};
    moonq_code code = MOONQ_OK;
    for (struct letter *letter = TAILQ_FIRST(&courier->leaving);
         letter && chunk.items.count < courier->settle_size.limit; letter = TAILQ_NEXT(letter, link)) {
        if (!next_successor(letter) && !chunk_add(&chunk, letter, letter->claim)) {
            code = error_no_memory(&courier->trouble);
            retry_later(courier, letter);
            break;
        }
    }
    moonq_code failure =
        chunk.items.count > 0 ? settle(courier, &courier->leaving, &chunk.letters, &chunk.items) : MOONQ_OK;
    if (failure) {
        retry_all_later(courier, &chunk);
        code = failure;
    }
    chunk_free(&chunk);
    return code;
}

static void release_lost(struct courier *courier, struct letters *list) {
    int64_t now_ns = clock_real_ns();
    for (struct letter *letter = TAILQ_FIRST(list), *next; letter; letter = next) {
        next = TAILQ_NEXT(letter, link);
        if (letter->is_lost && letter->release_ns <= now_ns) {
            TAILQ_REMOVE(list, letter, link);
            letter_release(courier, letter);
        }
    }
}

moonq_code letters_flush(struct courier *courier) {
    int64_t until_ns = clock_real_ns() + courier->put_size.aim_ns;
    moonq_code result = MOONQ_OK;
    release_lost(courier, &courier->leaving);
    for (bool has_time = true; has_time && !TAILQ_EMPTY(&courier->leaving); has_time = clock_real_ns() < until_ns) {
        moonq_code putting = put_chunk(courier);
        moonq_code settling = settle_chunk(courier);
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
static void cope_with_refusal(struct courier *courier, struct letter *letter) {
    struct outgoing *refused = next_successor(letter);
    if (refused && (drop_delay(refused) || envelope_shorten(refused, &courier->zone))) {
        return;
    }
    if (refused && refused == letter->successors[1]) {
        courier_log(courier, MOONQ_LOG_ERROR, "an on_failure job could not be stored: %s", courier->trouble.message);
        outgoing_free(refused);
        letter->successors[1] = NULL;
        return;
    }
    courier_log(courier, MOONQ_LOG_ERROR, "the outcome of a job could not be stored, so it will run again: %s",
                courier->trouble.message);
    letter->is_lost = true;
    letter->release_ns = clock_real_ns() + PAUSE_BEFORE_RELEASE_NS;
}

static void cope_with_failure(struct courier *courier, struct letter *letter, moonq_code code) {
    letter->failures++;
    if (letter->failures >= FAILURES_BEFORE_DROPPING_THE_DELAY) {
        drop_delay(next_successor(letter));
    }
    if (letters_are_backed_up(courier)) {
        courier_report(courier, code);
    } else if (letter->failures >= FAILURES_BEFORE_LOGGING && !courier->has_logged_retrying && !courier->told) {
        courier_log(courier, MOONQ_LOG_ERROR, "the outcome of a job has yet to be stored, and is being tried again: %s",
                    courier->trouble.message);
        courier->has_logged_retrying = true;
    }
    letter_move(letter, &courier->retrying, &courier->retrying);
}

/* Makes the letter's next call. It is freed if that was the last, and has succeeded. */
static moonq_code call_alone(struct courier *courier, struct letter *letter) {
    struct outgoing *successor = next_successor(letter);
    struct chunk chunk = {0};
    moonq_code code;
    if (!chunk_add(&chunk, letter, successor ? (void *)&successor->message : letter->claim)) {
        code = error_no_memory(&courier->trouble);
    } else if (successor) {
        code = courier_put(courier, &chunk.items);
    } else {
        code = settle(courier, &courier->retrying, &chunk.letters, &chunk.items);
    }
    chunk_free(&chunk);
    return code;
}

static struct letter *first_to_retry(const struct courier *courier) {
    struct letter *letter = TAILQ_FIRST(&courier->retrying);
    while (letter && letter->is_lost) {
        letter = TAILQ_NEXT(letter, link);
    }
    return letter;
}

/* The pause after a slow failure is as long again, so that the thread has time for other jobs. */
void letters_retry(struct courier *courier) {
    letters_extend(courier);
    release_lost(courier, &courier->retrying);
    int64_t started_ns = clock_real_ns();
    moonq_code code = MOONQ_OK;
    struct letter *letter;
    while ((letter = first_to_retry(courier)) && !is_passing(code) &&
           clock_real_ns() < started_ns + courier->put_size.aim_ns) {
        code = call_alone(courier, letter);
        if (is_passing(code)) {
            cope_with_failure(courier, letter, code);
        } else if (code) {
            cope_with_refusal(courier, letter);
        }
    }
    backoff_note(&courier->retrying_pause, is_passing(code) || !letter, clock_real_ns() - started_ns);
    courier->has_logged_retrying &= !TAILQ_EMPTY(&courier->retrying);
}

bool letters_are_backed_up(const struct courier *courier) {
    size_t count = 0;
    for (const struct letter *letter = TAILQ_FIRST(&courier->retrying); letter && count < MOST_RETRYING;
         letter = TAILQ_NEXT(letter, link)) {
        count++;
    }
    return count == MOST_RETRYING || !TAILQ_EMPTY(&courier->leaving);
}
