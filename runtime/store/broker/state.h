/* What the files of the courier share. Only its thread uses it, unless a field says otherwise. Times are real steady
 * time, unless they are a job's. */
#ifndef MOONQ_STORE_BROKER_STATE_H
#define MOONQ_STORE_BROKER_STATE_H

#include "core/wrr.h"
#include "store/broker/broker.h"
#include "store/broker/pacing.h"
#include "store/io_thread.h"
#include "store/next_state.h"

#include <sys/queue.h>

/* A message that is to be put. */
struct outgoing {
    moonq_store_message message;
    char job_id[MOONQ_ID_SIZE];
    struct buffer bytes;
    struct buffer failure;
    bool is_shortened;
};

/* A message that this process has claimed. */
struct letter {
    TAILQ_ENTRY(letter) link;
    void *claim;    /* the store's */
    moonq_job *job; /* NULL while a store_claim has it, or if it is no job */
    const char *corrupt_field;
    uint32_t crash_count;
    int64_t arrived_ns;
    int64_t expires_ns;
    bool is_lost;
    bool is_unextended;        /* its last extension has failed */
    int64_t next_extension_ns; /* after that */
    unsigned failures;         /* of the calls that were to put its successors or settle it */
    int64_t release_ns;        /* a lost one that is in `retrying` is kept until then */
    /* Once it is leaving, these are put before it is settled. Either may be NULL. */
    struct outgoing *successors[2];
};

TAILQ_HEAD(letters, letter);

/* A queue of the catalog. */
struct lane {
    struct wrr_entry share; /* first, for wrr_pick */
    const struct queue *queue;
    bool is_served;
    bool is_dry;         /* in the trip at hand */
    moonq_code failure;  /* of its last claim */
    int64_t next_try_ns; /* after that */
    struct letters arrivals;
};

struct broker {
    struct io_thread io;
    moonq_store_host host;

    const moonq_store_methods *methods;
    void *user;
    void *store; /* NULL until it is open */

    struct event wakeup; /* for a store without `wait` and `interrupt` */

    moonq_error trouble; /* from the last method that failed */
    moonq_code told;     /* what the log has said to be wrong, if anything */
    int64_t next_poll_ns;
    bool has_new_arrival;
    uint64_t delivery_count;

    struct chunk_size put_size;
    struct chunk_size settle_size;
    /* What has failed is tried again apart from the rest, so that a message which the store never takes holds up no
     * other. Each of the three has its own pause. */
    struct backoff waiting_pause; /* of the enqueues in `io.waiting` */
    struct request_queue failed_puts;
    struct backoff failed_puts_pause;
    struct letters retrying; /* those that could not leave */
    struct backoff retrying_pause;
    moonq_error put_trouble; /* why new jobs last failed */
    bool has_logged_retrying;
    bool has_unextended;    /* after the last renewal */
    int64_t last_stored_ns; /* when a new job last was */

    struct lane *lanes;
    const char **queue_names;
    struct letters leaving;
    struct letters dead;   /* that a replay has yet to look at */
    struct letters spared; /* that it has passed over */
    struct ring unread;    /* the store's claims on messages that there was no memory to read */

    uint64_t last_token;
    uint64_t suspect_token;      /* 0 unless one runs */
    struct letter *next_suspect; /* an arrival that waits for the other jobs to end, or NULL */
    bool is_wary;                /* the last job to arrive was a suspect */
    struct store_stats totals;

    msgpack_zone arena;
};

struct STORE_DATA broker_request {
    size_t stored_count;   /* of an enqueue: how many items at its front have been stored */
    bool goes_alone;       /* of an enqueue: it has failed, and is sent apart from all others */
    bool has_searched_all; /* of a retry: no more dead letters are to be claimed */
};
STORE_DATA_FITS(struct broker_request, struct store_request);

static inline struct broker_request *broker_request_of(const struct store_request *request) {
    return (struct broker_request *)request->store_data;
}

struct STORE_DATA broker_claim {
    struct letter *letter;
};
STORE_DATA_FITS(struct broker_claim, struct store_claim);

static inline struct broker_claim *broker_claim_of(const struct store_claim *claim) {
    return (struct broker_claim *)claim->store_data;
}

static inline size_t count_lanes(const struct broker *broker) {
    return broker->io.setup.catalog->queue_count;
}

static inline bool is_passing(moonq_code code) {
    return code == MOONQ_UNAVAILABLE || code == MOONQ_UNKNOWN || code == MOONQ_NO_MEMORY;
}

static inline void letter_move(struct letter *letter, struct letters *from, struct letters *to) {
    TAILQ_REMOVE(from, letter, link);
    TAILQ_INSERT_TAIL(to, letter, link);
}

/* ---- thread.c ---- */

/* These five are methods of store/io_thread.h. */
moonq_code broker_connect(struct io_thread *io, moonq_error *error);
int64_t broker_serve(struct io_thread *io);
void broker_wait(struct io_thread *io, int64_t until_ns);
void broker_wake(struct io_thread *io);
void broker_disconnect(struct io_thread *io);
/* Takes what a method has returned, and makes `trouble` fit to be shown. */
moonq_code broker_check(struct broker *broker, moonq_code code);
/* After work that no caller waits for: logs when that begins to fail, and when it is over. */
void broker_report(struct broker *broker, moonq_code code);

/* ---- envelope.c: jobs as the messages of docs/reference/rocketmq.md ---- */

/* All three give NULL without memory. A job that has failed becomes a dead letter, with its report as the reason. */
struct outgoing *envelope_seal(const moonq_job *job, struct next_state next_state, uint32_t crash_count,
                               const struct job_result *result);
/* As it is now. */
struct outgoing *envelope_seal_waiting(const moonq_job *job, uint32_t crash_count);
/* A dead letter of any bytes. */
struct outgoing *envelope_bury(struct slice bytes, struct slice reason);
/* For one that the store has refused: leaves out most of its error. Returns whether it is worth putting again. */
bool envelope_shorten(struct outgoing *outgoing, msgpack_zone *arena);
/* Accepts NULL. */
void outgoing_free(struct outgoing *outgoing);
/* Sets the letter's job, damage and deaths. MOONQ_INVALID says why it is no job. A dead letter's job is in the queue
 * that it names. */
moonq_code envelope_open(struct broker *broker, const moonq_store_delivery *delivery, const struct lane *lane,
                         struct letter *letter, moonq_error *error);

/* ---- compression.c ---- */

/* Whether the bytes begin as gzip, zlib, an LZ4 frame or zstd do. Neither JSON nor a MessagePack map does. */
bool body_is_compressed(struct slice body);
/* For one that is. MOONQ_INVALID says that it is damaged, or holds more than `limit` bytes. */
moonq_code body_decompress(struct slice body, size_t limit, struct buffer *plain, moonq_error *error);

/* ---- letters.c: from their delivery until they leave ---- */

/* Asks the store for messages. Fails with MOONQ_NO_MEMORY if one could not be read, which is then released. */
moonq_code letters_claim(struct broker *broker, const char *queue, size_t most);
void letters_deliver(const moonq_store_host *host, const moonq_store_delivery *delivery);
/* Not from within a method. Fails with MOONQ_NO_MEMORY if there were any. */
moonq_code letters_release_unread(struct broker *broker);
/* Has it put again as it is, and then settled. */
void letter_send_back(struct broker *broker, struct letter *letter, struct letters *from);
/* Sends back the arrivals that came before this time. Returns when the first of the rest
 * came, or NEVER. */
int64_t letters_return_stale(struct broker *broker, int64_t before_ns);
void letter_drop_successors(struct letter *letter);
/* Gives one up that is in no list. */
void letter_release(struct broker *broker, struct letter *letter);
/* For one that has been settled. */
void letter_free(struct letter *letter);

/* ---- renewal.c ---- */

/* Makes all that it holds last for a whole lease, and marks those for which that has failed. */
void letters_extend(struct broker *broker);

/* ---- settling.c ---- */

/* Puts the successors of those that are leaving, and settles them, for about one chunk's time. Those that fail go to
 * `retrying`. Returns the last failure that may pass. */
moonq_code letters_flush(struct broker *broker);
/* Likewise for those, one at a time and up to the first that fails again. */
void letters_retry(struct broker *broker);
/* Whether so many outcomes wait that no more jobs should be taken. */
bool letters_are_backed_up(const struct broker *broker);

/* ---- sending.c, rounds.c, questions.c and replay.c: each serves the first waiting errand ---- */

/* Puts a ring of moonq_store_message, from which nothing has been taken, and leaves `is_stored` right in each. */
moonq_code broker_put(struct broker *broker, const struct ring *messages);
void broker_serve_puts(struct broker *broker);
/* Serves the first of `failed_puts`. */
void broker_retry_put(struct broker *broker);
/* The time at which a put, or a count that waits behind puts, has seen no progress for store.timeout. */
int64_t broker_timeout_ns(const struct broker *broker, const struct store_request *request);
void broker_serve_trip(struct broker *broker, struct store_sync *sync);
void broker_serve_query(struct broker *broker);
/* Returns whether it goes on. Otherwise it has set the query's code. */
bool broker_replay(struct broker *broker, struct store_command *command);

/* ---- picking.c ---- */

/* Fills the batch's claims. */
void broker_pick(struct broker *broker, struct store_sync *sync);
bool letter_is_suspect(const struct broker *broker, const struct letter *letter);

#endif
