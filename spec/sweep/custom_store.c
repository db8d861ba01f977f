#include "custom_store.h"

#include "expect.h"
#include "faults.h"

#include <errno.h>
#include <string.h>

enum { MOST_MESSAGES = 256, LARGEST_MESSAGE = 2048, LONGEST_QUEUE = 16 };

enum state { WAITING, CLAIMED, SETTLED };

/* Oldest first. */
static struct message {
    enum state state;
    char queue[LONGEST_QUEUE];
    size_t size;
    char data[LARGEST_MESSAGE];
} messages[MOST_MESSAGES];

static size_t message_count;
static _Atomic int extensions;
static const moonq_store_host *opener;

void custom_store_empty(void) {
    message_count = 0;
    extensions = 0;
}

int custom_store_extensions(void) {
    return extensions;
}

void custom_store_add_message(const char *queue, const void *data, size_t size) {
    EXPECT(message_count < MOST_MESSAGES && size < LARGEST_MESSAGE);
    struct message *message = &messages[message_count++];
    *message = (struct message){WAITING, .size = size};
    EXPECT(snprintf(message->queue, LONGEST_QUEUE, "%s", queue) < LONGEST_QUEUE);
    memcpy(message->data, data, size);
}

int custom_store_count(bool (*passes)(const char *message, const char *wanted), const char *wanted) {
    int count = 0;
    for (const struct message *message = messages; message < messages + message_count; message++) {
        char *json = NULL;
        moonq_convert((moonq_value){MOONQ_MSGPACK, message->data, message->size}, MOONQ_JSON, &json, NULL, NULL);
        count += message->state != SETTLED && passes(json ? json : message->data, wanted);
        free(json);
    }
    return count;
}

/* ---- The methods ---- */

static moonq_code begin(moonq_error *error) {
    if (!fault_inject(ORIGIN_LIBRARIES, ENOMEM)) {
        return MOONQ_OK;
    }
    snprintf(error->message, sizeof error->message, "the custom store has no memory");
    return MOONQ_UNAVAILABLE;
}

static bool is_in(const struct message *message, const char *queue) {
    return message->state != SETTLED && strcmp(message->queue, queue) == 0;
}

static void end_claim(struct message *message, enum state state) {
    EXPECT(message->state == CLAIMED);
    message->state = state;
}

static moonq_code open_store(void *user, const moonq_store_host *host, void **store, moonq_error *error) {
    (void)user;
    opener = host;
    *store = messages;
    return begin(error);
}

static void close_store(void *store) {
    (void)store;
    for (size_t i = 0; i < message_count; i++) {
        if (messages[i].state == CLAIMED) {
            FAIL("a claim was neither settled nor released");
        }
    }
}

static moonq_code put(void *store, moonq_store_message *const *list, size_t count, moonq_error *error) {
    (void)store;
    for (size_t i = 0; i < count; i++) {
        moonq_code code = begin(error);
        if (code) {
            return code;
        }
        custom_store_add_message(list[i]->queue, list[i]->data, list[i]->size);
        list[i]->is_stored = true;
    }
    return MOONQ_OK;
}

static moonq_code claim(void *store, const char *queue, size_t most, moonq_error *error) {
    (void)store;
    moonq_code code = begin(error);
    for (struct message *message = messages; !code && most > 0 && message < messages + message_count; message++) {
        if (message->state == WAITING && is_in(message, queue)) {
            message->state = CLAIMED;
            most--;
            opener->deliver(opener, &(moonq_store_delivery){queue, message->data, message->size, message});
        }
    }
    return code;
}

static moonq_code settle(void *store, void *const *claims, size_t count, moonq_error *error) {
    (void)store;
    moonq_code code = begin(error);
    for (size_t i = 0; !code && i < count; i++) {
        end_claim(claims[i], SETTLED);
    }
    return code;
}

static void release(void *store, void *claimed) {
    (void)store;
    end_claim(claimed, WAITING);
}

static moonq_code extend(void *store, void *const *claims, bool *are_lost, size_t count, moonq_error *error) {
    (void)store;
    for (size_t i = 0; i < count; i++) {
        EXPECT(((const struct message *)claims[i])->state == CLAIMED);
        are_lost[i] = false;
    }
    moonq_code code = begin(error);
    extensions += !code;
    return code;
}

static moonq_code count_queue(void *store, const char *queue, uint64_t *count, moonq_error *error) {
    (void)store;
    *count = 0;
    for (size_t i = 0; i < message_count; i++) {
        *count += is_in(&messages[i], queue);
    }
    return begin(error);
}

const moonq_store_methods CUSTOM_STORE_METHODS = {
    .version = MOONQ_STORE_VERSION,
    .open = open_store,
    .close = close_store,
    .put = put,
    .claim = claim,
    .settle = settle,
    .release = release,
    .extend = extend,
    .count = count_queue,
    .poll_period_ns = 10 * MOONQ_MILLISECOND,
};
