/* A worker's slot under the watchdog, and all that a running task may ask of the engine.
 *
 * Whenever a worker runs a user's code it arms the slot, and afterwards it disarms it. The phase, the reason and a
 * serial number share one atomic word, and the watchdog changes that word only by compare-and-swap. So an order to
 * stop reaches the code that it was meant for, or nothing. */
#ifndef MOONQ_ENGINE_ATTEMPT_H
#define MOONQ_ENGINE_ATTEMPT_H

#include "core/blob_map.h"
#include "core/request.h"
#include "engine/exhibit.h"
#include "log/log.h"

#include <sys/types.h>

struct engine;
struct replay;

enum phase {
    PHASE_IDLE,
    PHASE_RUNNING,
    PHASE_ASKED,    /* ctx:cancelled() says so */
    PHASE_HOOKED,   /* signals set a hook that raises */
    PHASE_JUMPING,  /* signals may also jump out of compiled code */
    PHASE_ABANDONED /* the thread has been given up */
};

enum { PHASE_MASK = 7 };

enum stop_reason { STOP_NONE, STOP_TIMEOUT, STOP_CANCELLED, STOP_SHUTDOWN, STOP_MEMORY, STOP_LEASE };

/* As ctx:cancelled() gives them; NULL for none. */
extern const char *const STOP_REASON_NAMES[];

/* The word, unpacked. */
struct stop_state {
    uint64_t serial;
    enum phase phase;
    enum stop_reason reason;
    bool is_task; /* rather than loading, retry_if, on_stop and the like, which only a time limit stops */
};

struct attempt {
    _Atomic uint64_t word;
    _Atomic int64_t deadline_ns;
    const char *_Atomic subject; /* the script being loaded, for the watchdog's message */
    struct event wake;           /* ends ctx:sleep */
    _Atomic int wakeup;          /* the same for waits on descriptors; -1 until one needs it */
    _Atomic bool runs_program;   /* which gets limits.exec_grace to end */
    struct engine *engine;

    /* For the worker's own thread. */
    const moonq_job *job; /* NULL outside a task */
    uint32_t number;
    uint64_t token;
    bool saw_shutdown;
    bool saw_lapse;
    bool has_children;
    struct replay *replay;    /* NULL until the task uses a step or enqueues */
    struct ring shared_blobs; /* of the shared blocks that it has asked for */
    uint64_t shared_releases; /* how many times, so that a view of one can tell that it is stale */

    struct exhibit exhibit;
};

static inline uint64_t stop_state_pack(struct stop_state watch) {
    return watch.serial << 8 | (watch.is_task ? 1U << 6 : 0) | (uint64_t)watch.reason << 3 | watch.phase;
}

static inline struct stop_state stop_state_unpack(uint64_t word) {
    return (struct stop_state){word >> 8, (enum phase)(word & PHASE_MASK), (enum stop_reason)(word >> 3 & 7),
                               word >> 6 & 1};
}

static inline struct stop_state attempt_stop_state(const struct attempt *attempt) {
    return stop_state_unpack(atomic_load(&attempt->word));
}

/* Returns false if the word no longer is `from`. */
static inline bool attempt_change(struct attempt *attempt, struct stop_state from, struct stop_state to) {
    uint64_t expected = stop_state_pack(from);
    return atomic_compare_exchange_strong(&attempt->word, &expected, stop_state_pack(to));
}

/* Makes whatever the code waits for look at the slot and the clock again. */
static inline void attempt_wake(struct attempt *attempt) {
    event_set(&attempt->wake);
    int wakeup = atomic_load(&attempt->wakeup);
    if (wakeup >= 0) {
        platform_wakeup_signal(wakeup);
    }
}

/* Once nobody can wake it any more. */
void attempt_close(struct attempt *attempt);

/* ---- For executors, on the worker's thread ---- */

/* Why the code must stop now, if it must. */
enum stop_reason attempt_stop_reason(struct attempt *attempt);
/* The same, or STOP_SHUTDOWN as a notice that it should wrap up. */
enum stop_reason attempt_stop_warning(struct attempt *attempt);
/* NEVER without a time limit. */
int64_t attempt_remaining_ns(struct attempt *attempt);
/* Returns early, with the reason, if the code must stop. */
enum stop_reason attempt_sleep(struct attempt *attempt, int64_t duration_ns);
/* A flag descriptor that attempt_wake raises from now on, or -1 and errno. */
int attempt_wakeup(struct attempt *attempt);
/* The program that the code is waiting for, or 0 once it has ended. */
void attempt_note_program(struct attempt *attempt, pid_t program);
/* Has the watchdog stop the code by force, with no grace. */
void attempt_exceed_memory(struct attempt *attempt);

/* Adds the job, if there is one, to the entry. */
void attempt_log(struct attempt *attempt, struct log_entry entry);
/* Keeps the fraction within 0 and 1. */
void attempt_report_progress(struct attempt *attempt, double fraction, struct slice note);
/* What the host shares under this name. It stays valid and the same until the loans are returned. */
moonq_code attempt_get_shared(struct attempt *attempt, const char *name, struct slice *bytes, moonq_error *error);
/* The same, as the block. */
moonq_code attempt_get_shared_blob(struct attempt *attempt, const char *name, const struct blob **block,
                                   moonq_error *error);
void attempt_release_shared(struct attempt *attempt);

/* ---- children.c ---- */

/* Enqueues a child of the running job, unless an earlier attempt has, and never waits for room. */
moonq_code attempt_enqueue(struct attempt *attempt, const moonq_request *request, struct job_id *id,
                           moonq_error *error);
moonq_code attempt_enqueue_many(struct attempt *attempt, const moonq_request *const *requests, size_t count,
                                char (*ids)[MOONQ_ID_SIZE], moonq_error *error);

/* ---- steps.c ---- */

/* Fills an empty buffer with inputs as in core/inputs.h. */
moonq_code attempt_read_inputs(struct attempt *attempt, struct buffer *inputs, moonq_error *error);
/* Fills an empty buffer with the result of a finished step. MOONQ_NOT_FOUND opens the step instead, until it is written
 * or left. MOONQ_CONFLICT means that this attempt has used the name already, and fails the job. */
moonq_code attempt_read_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error);
/* Returns once the result is stored, and may trade the buffer for another. */
moonq_code attempt_write_step(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error);
/* Closes a step that has no result, if it is open. */
void attempt_leave_step(struct attempt *attempt, const char *name);

#endif
