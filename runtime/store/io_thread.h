/* The thread on which a shared store does all its I/O.
 *
 * A store embeds a struct io_thread as its first member, and so gets all the methods of store.h. Those queue each
 * request and wake the thread. The thread calls the store's `serve` again and again, and sleeps in between for as long
 * as `serve` says. The store takes the requests from `waiting`, serves them in an order of its own, and ends each with
 * io_thread_complete or io_thread_fail. Times here are OS time. */
#ifndef MOONQ_STORE_IO_THREAD_H
#define MOONQ_STORE_IO_THREAD_H

#include "os/sync.h"
#include "store/claims.h"
#include "store/requests.h"

struct io_thread;

/* From `serve`: call it again without any wait. A time that has passed is different, because `wait` is still called. */
enum { SERVE_AGAIN = -1 };

/* What differs between stores. Only `serve` and `destroy` must be given. The methods run on the I/O thread, unless
 * their comments say otherwise. */
struct io_thread_methods {
    const char *thread_name;
    size_t max_prefetch; /* for the struct store */

    /* Runs first, while io_thread_start waits. If it fails, the thread ends without calling `close`. */
    moonq_code (*open)(struct io_thread *io, moonq_error *error);
    /* Calls io_thread_collect, and does a short piece of work if there is any. Returns SERVE_AGAIN, or the time at
     * which it is to be called at the latest, which may be NEVER. A new request or a shutdown has it called sooner. */
    int64_t (*serve)(struct io_thread *io);
    /* For a store with an event loop of its own, which gives both. `wait` returns at `until_ns` at the latest. `wake`
     * ends the current wait or else the next; any thread may call it, but not once `close` has begun. */
    void (*wait)(struct io_thread *io, int64_t until_ns);
    void (*wake)(struct io_thread *io);
    /* Runs last, once every request is complete. */
    void (*close)(struct io_thread *io);
    /* Frees the store, which may be only partly set up. The thread has ended by then, or has never started. */
    void (*destroy)(struct io_thread *io);
};

struct io_thread {
    struct store interface;
    struct store_setup setup;
    const struct io_thread_methods *methods;

    struct request_queue waiting; /* the I/O thread's own: the requests that it has collected */

    /* The claims that this process holds. Only the I/O thread changes the list, under the lock, and may read it
     * without. */
    struct lock claims_lock;
    struct claim_list claims;

    /* Any thread may read these. */
    _Atomic bool is_shutting_down;
    _Atomic bool is_closing;

    /* The rest is for io_thread.c. */
    struct lock lock;
    struct request_queue new_syncs;    /* under `lock`; kept apart, so that a flood of enqueues costs no lease */
    struct request_queue new_requests; /* under `lock`; all the others */
    bool is_asleep;                    /* under `lock` */
    _Atomic bool is_notified;          /* since `serve` was last called */
    _Atomic size_t open_count;         /* of the requests that are not complete */
    _Atomic int64_t shutdown_ns;       /* when the shutdown began, or NEVER */
    struct event wakeup;               /* for a store without `wait` and `wake` */
    pthread_t thread;
    bool has_thread;
    struct latch has_opened;
    moonq_error open_error;
};

/* ---- Opening ---- */

/* For a zeroed struct. From here on, `interface.close` frees the whole store, whether the thread has started or not. */
void io_thread_init(struct io_thread *io, const struct io_thread_methods *methods, const struct store_setup *setup);
/* Starts the thread, waits for `open`, and on success sets `*store`. */
moonq_code io_thread_start(struct io_thread *io, struct store **store, moonq_error *error);

/* ---- Serving, on the I/O thread ---- */

/* Moves the requests that have arrived into `waiting`: syncs to the front, and all others to the back. */
void io_thread_collect(struct io_thread *io);

/* Since when a request has been waiting, given the time of the last progress that counts for it. */
int64_t io_thread_waiting_since_ns(const struct io_thread *io, const struct store_request *request,
                                   int64_t progressed_ns);
/* store.timeout after that, when the request is to fail. */
int64_t io_thread_deadline_ns(const struct io_thread *io, const struct store_request *request, int64_t progressed_ns);

void io_thread_add_claim(struct io_thread *io, struct store_claim *claim);

/* Call this once a sync's renewals, progress and acks have been stored as of its `now`, and each ack's outputs are set.
 * It makes the same changes to this process's claims, and tells the listener of the jobs that have finished. */
void io_thread_apply_sync(struct io_thread *io, struct store_sync *sync);

/* Sets the code of an enqueue that the store refuses. Several requests may point to one `error`, so the message is kept
 * aside until the enqueue is completed. */
void io_thread_defer_refusal(struct store_enqueue *enqueue, const moonq_error *refusal);

/* Ends a request that has been served, whatever its code. The jobs of an enqueue that has succeeded are released. The
 * request must be in no queue, and may be freed by the time that this returns. */
void io_thread_complete(struct io_thread *io, struct store_request *request);
/* Ends a request that the store could not serve, and frees whatever part of a result it has. */
void io_thread_fail(struct io_thread *io, struct store_request *request, moonq_code code, const char *message);

/* ---- Notifying the engine, on any thread ---- */

static inline void io_thread_signal(const struct io_thread *io, enum store_signal signal) {
    io->setup.listener.signal(io->setup.listener.context, signal);
}

void io_thread_log(const struct io_thread *io, moonq_level level, const char *format, ...) PRINTF_LIKE(3);

#endif
