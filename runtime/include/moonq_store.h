/* Keeping moonq's jobs in a system of your own. The rules at the top of moonq.h hold here too.
 *
 * A store holds messages in named queues, and need not know what is in them. It can put (send) them, claim (receive)
 * them and settle (acknowledge) them. moonq does the rest: to retry a job, it puts a new message and then settles the
 * old one.
 *
 * moonq calls a store's methods from one thread of its own, one at a time, and they may block. Only `interrupt` is
 * called from other threads. A store calls moonq only through its host, so it need not link the library.
 *
 * Later versions add members only at the ends of these structs, and look at no member that is newer than the `version`
 * of a store's methods. */
#ifndef MOONQ_STORE_H
#define MOONQ_STORE_H

#include "moonq.h"

#ifdef __cplusplus
extern "C" {
#endif

#define MOONQ_STORE_VERSION 1

/* The queue of the jobs that have failed, and of the messages that were not jobs. No other queue has this name. */
#define MOONQ_DEAD_LETTERS ""

/* A message to store. It is valid until `put` returns. */
typedef struct moonq_store_message {
    const char *queue;
    const char *job_id; /* for operators to search by. Several messages may share it. Empty if unknown. */
    const void *data;
    size_t size;
    int64_t due_ns;      /* since 1970. If the message is delivered too early, moonq puts it again. */
    const char *failure; /* why a dead letter failed, as one line of text. NULL for any other message. */
    bool is_stored;      /* out, and needed only if `put` fails */
} moonq_store_message;

/* A message that this process has claimed. moonq copies what it needs before `deliver` returns. */
typedef struct moonq_store_delivery {
    const char *queue;
    const void *data;
    size_t size;
    void *claim;     /* the store's handle, which moonq passes back until it settles or releases it */
    uint32_t deaths; /* how many earlier claims on it were neither settled nor released */
    /* The store's id for the message, which is the same at each delivery. A job from a producer other than moonq
     * derives its id from this. If it is NULL, such jobs share an id when their bytes are equal. */
    const char *id;
} moonq_store_delivery;

/* The runtime, as a store sees it. It lasts until `close` has returned. */
typedef struct moonq_store_host moonq_store_host;
struct moonq_store_host {
    int version;
    const char *url;           /* the whole URL, as configured */
    const char *const *queues; /* the names of the configured queues */
    size_t queue_count;
    int64_t lease_ns;    /* how long a claim must last at least, from its delivery or its last extension */
    int64_t timeout_ns;  /* after which a method should give up */
    int64_t crash_limit; /* moonq fails a job at this many `deaths`; the store should not drop it sooner */

    /* Hands moonq a claimed message. Call it only from within a method, which may be a later one than the `claim` that
     * asked for the message. */
    void (*deliver)(const moonq_store_host *host, const moonq_store_delivery *delivery);
    /* From any thread: says that a claim may succeed now. */
    void (*wake)(const moonq_store_host *host);
    /* From any thread: writes to the runtime's log. */
    void (*write_log)(const moonq_store_host *host, moonq_level level, const char *message);
};

/* A method that fails writes a sentence into `error->message`, and returns one of these:
 *   MOONQ_UNAVAILABLE  nothing more was done, and moonq will try again
 *   MOONQ_UNKNOWN      it may have been done, and moonq will try again
 *   any other code     trying again would not help
 * After a failure, moonq tries the messages or claims of the call one at a time. So a method may fail as a whole
 * because of one of them. */
typedef struct moonq_store_methods {
    int version; /* MOONQ_STORE_VERSION */

    /* Sets `*store` to whatever the other methods are to be given. moonq calls it only once, so it should succeed even
     * while the server is down. */
    moonq_code (*open)(void *user, const moonq_store_host *host, void **store, moonq_error *error);
    void (*close)(void *store);
    /* Stores the messages, and returns once they would all survive a crash. */
    moonq_code (*put)(void *store, moonq_store_message *const *messages, size_t count, moonq_error *error);
    /* Delivers up to `most` messages that are due, oldest first, without waiting for any to come. A claimed message
     * must not be delivered again until its claim is released or expires, or its process dies. For MOONQ_DEAD_LETTERS,
     * the method must deliver a message before it returns if there is any. If that takes long to find out, it may
     * return MOONQ_TIMEOUT after a short wait, and is then asked again. */
    moonq_code (*claim)(void *store, const char *queue, size_t most, moonq_error *error);
    /* Deletes the claimed messages and ends the claims. If it fails, it must end none of the claims. moonq may then
     * call it again, even if it has deleted some of the messages. */
    moonq_code (*settle)(void *store, void *const *claims, size_t count, moonq_error *error);

    /* ---- The rest may be NULL or 0. ---- */

    /* Ends a claim that moonq will not settle, and leaves its message to be claimed again. */
    void (*release)(void *store, void *claim);
    /* Needed if claims can expire. Makes each claim last `lease_ns` from now, or else marks it in `are_lost`. */
    moonq_code (*extend)(void *store, void *const *claims, bool *are_lost, size_t count, moonq_error *error);
    /* Counts the messages of a queue, claimed or not. With this, jobs can be drained and stats have counts. */
    moonq_code (*count)(void *store, const char *queue, uint64_t *count, moonq_error *error);

    /* How often an idle worker tries to claim. 0 is ten times a second, and MOONQ_FOREVER relies on `wake`. */
    int64_t poll_period_ns;
    /* For a store that has I/O of its own: moonq's thread spends its idle time in `wait`, which must return within
     * `timeout_ns`, or once it has delivered something, or once `interrupt` has been called since it last returned.
     */
    void (*wait)(void *store, int64_t timeout_ns);
    void (*interrupt)(void *store);
    /* Before `close`: returns once no earlier `claim` can deliver any more. */
    void (*finish_claims)(void *store);
} moonq_store_methods;

/* Lets `store` be a URL that begins with `scheme` and a colon. The methods must outlive every runtime that uses them,
 * and `user` is given to their `open`. A scheme has up to 31 lower-case letters, digits, "+", "-" and ".", and a
 * configuration has up to 8. */
MOONQ_API moonq_code moonq_config_add_store(moonq_config *config, const char *scheme,
                                            const moonq_store_methods *methods, void *user, moonq_error *error);

/* moonq has no such function. A store's shared library defines it, to be tested by `make conformance`. */
MOONQ_API const moonq_store_methods *moonq_store_under_test(void);

#ifdef __cplusplus
}
#endif

#ifdef MOONQ_EXCEPTIONS_H
#define moonq_config_add_store(config, ...) moonq_config_add_store(moonq_with_guard(config), __VA_ARGS__)
#endif

#endif
