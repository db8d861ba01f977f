/* What the files of the Redis store share. Only the store's thread uses it, unless a field says otherwise. That thread
 * makes one call at a time to the script in lua/redis, whose files say what each operation takes and gives. */
#ifndef MOONQ_STORE_REDIS_STATE_H
#define MOONQ_STORE_REDIS_STATE_H

#include "core/inputs.h"
#include "core/wrr.h"
#include "net/conn.h"
#include "store/id_remap.h"
#include "store/io_thread.h"
#include "store/next_state.h"
#include "store/redis/wire.h"

#include <hiredis.h>

/* The work of a call is weighed in plain jobs, and kept to what Redis gets through in a few milliseconds. */
enum { MOST_WEIGHT = 1100, LONGEST_RUN = 250, BYTES_A_WEIGHT = 1024, WEIGHT_OF_A_SPECIAL_JOB = 20 };

/* How long an errand stays with work that could also go on after it. */
#define LONGEST_STAY_NS (50 * MOONQ_MILLISECOND)

/* A server, under a name of its own. */
struct node {
    char host[256];
    int port;
};

/* A zeroed one is closed. */
struct connection {
    struct conn *conn;
    redisReader *reader;
    struct node node;
    int64_t maxmemory; /* in bytes, as its INFO gave it, or 0 for none */
    /* After a call that got no answer in time, calls wait at least this long, for a while. Both outlast the link. */
    int64_t longer_silence_ns;
    int64_t longer_silence_until_ns;
};

/* Errands keep their order only within a line. */
enum line_kind {
    LINE_OF_TRIPS,
    LINE_OF_ATTEMPTS, /* what running jobs ask for, apart from large batches */
    LINE_OF_LARGE_CHILDREN,
    LINE_OF_OTHERS,
    LINE_COUNT
};

/* How far the puts of a batch have been packed. */
struct packing {
    size_t put;
    size_t part; /* 0 for its job, and then each of its dependencies */
    size_t weight;
    bool names_jobs;
    bool records_children;
};

/* The one that is being sent to a shard. */
struct large_batch {
    struct store_enqueue *enqueue; /* NULL without one */
    enum { LARGE_IS_STAGING, LARGE_IS_COMMITTED, LARGE_IS_WRITTEN } phase;
    struct packing packing;
    int64_t chunks;
    int64_t agenda;  /* its id, once it is committed */
    size_t recorded; /* puts, with a parent in another shard */
};

/* The keys under one hash tag, which are a whole store by themselves. A single server has one shard, and a Cluster has
 * one for each queue. */
struct shard {
    const struct queue *queue; /* NULL unless on Cluster */
    char *keys;                /* what their names begin with */

    struct connection commands;
    struct connection wakeup; /* see lua/redis/notify.lua */
    bool listens;             /* to the bell, for a worker or a future */
    int64_t polls_until_ns;   /* 0, or the server has refused the subscription, and is asked again then */
    bool has_moved;           /* the node of `commands` has said so, and knows where to */
    unsigned failures;        /* since the last reply */
    int64_t next_dial_ns;
    int64_t recovers_from_ns;
    int64_t clock_lead_ns; /* how far its clock is ahead of the real steady time at most, or 0 before its first reply */
    int64_t doubts_replicas_until_ns;
    bool is_new_connection;
    bool may_have_missed_work;
    bool is_out; /* and the log has said so */

    /* Where there are several shards, one that cannot be reached is down. Only looks try it then. */
    bool is_down;
    moonq_error trouble;            /* why it is */
    struct request_queue postponed; /* the errands that wait for it */
    int64_t answered_ns;
    int64_t next_sweep_ns;

    int64_t number;               /* of the last call */
    int64_t seen;                 /* of the last that was answered */
    int64_t requests[LINE_COUNT]; /* the number of each line's last request that must be done only once */
    int64_t unanswered;           /* the number of the call that had the claims of STAGE_UNANSWERED */

    /* The query with this serial awaits no agenda that is newer than that. */
    int64_t barrier_serial;
    int64_t barrier;

    struct large_batch large;
    size_t watches_checked;

    /* What its last reply has left to see to. */
    bool has_mail;
    bool is_unfinished; /* an agenda needs this process */
    bool is_doubted;
    bool has_debts;
    bool has_just_repaid;      /* so it is the turn of its other work */
    int64_t next_repayment_ns; /* after a debt could not be carried to its shard */

    bool doubts;       /* a trip has failed, so it may think that this process holds jobs which it does not */
    bool has_had_news; /* of the trip at hand */
    size_t workers_told;
    int64_t next_look_ns;
    int64_t next_ping_ns;
    int64_t passes_on_ns; /* when a wake-up that no claim has followed goes to another process, or NEVER */
};

/* A queue of the catalog. */
struct lane {
    struct wrr_entry share; /* first, for wrr_pick */
    const struct queue *queue;
    const struct queue_settings *settings;
    struct shard *shard;
    /* For the trip at hand. */
    size_t allowance;
    size_t starts;
    size_t prefetch;
};

/* How far the settle of a claim has got. */
enum stage { STAGE_OPEN, STAGE_SENDING, STAGE_UNANSWERED, STAGE_WRITTEN };

/* An errand that takes many calls lets others go between them. A stride that has failed only for now, as
 * `is_deferred` or `awaited_shard` tell, is taken again from its beginning. */
enum stride { STRIDE_HAS_FAILED, STRIDE_GOES_ON, STRIDE_IS_LAST };

static inline enum stride stride_after(bool succeeded, bool is_last) {
    if (!succeeded) {
        return STRIDE_HAS_FAILED;
    }
    return is_last ? STRIDE_IS_LAST : STRIDE_GOES_ON;
}

/* See watches.c. */
struct watch_check {
    bool is_due;
    struct id_entry *entries;
    size_t count;
    struct id_table unaccounted; /* of those entries */
};

/* The one that this process runs. */
struct suspect {
    uint64_t token; /* 0 without one */
    bool runs_alone;
};

struct redis_store {
    struct io_thread io;
    const struct store_settings *settings;
    char process[17];
    struct buffer script;
    char digest[41];

    struct loop *loop;
    struct tls *tls;
    int64_t next_sweep_ns;

    struct request_queue waiting[LINE_COUNT];
    struct request_queue serving; /* the errands for which calls are being made */
    enum line_kind line;          /* theirs */
    bool may_have_written;
    bool is_repeat;              /* an earlier stride has sent their request, and has had no answer */
    bool is_deferred;            /* the last call has had other work to do first */
    struct shard *awaited_shard; /* the last call has failed because this is down */
    bool has_thinned; /* one of those has been refused while nothing was written, so a call must no longer carry it */
    moonq_error trouble; /* why the last call failed; MOONQ_INVALID if trying again is unlikely to help */
    bool has_warned;

    struct lane *lanes;
    struct ring shards; /* those of the catalog's queues come first, in its order */
    bool is_in_directory;
    struct buffer nodes; /* of struct node: those of a Cluster, or the sentinels */
    size_t next_node;
    struct buffer probes;
    int64_t last_probe_took_ns;
    struct connection sentinel; /* on which it hears of failovers */
    int64_t next_sentinel_ns;   /* when to ask again, while that is closed */

    bool works; /* it has workers, or has asked for jobs */

    uint64_t last_token;
    struct suspect suspect;

    int64_t last_serial; /* of a batch of puts */
    int64_t last_query_serial;
    struct id_remap id_remap;
    bool holds_endings;
    struct ring endings; /* of jobs */
    struct watch_check watches;

    struct buffer scratch;
    msgpack_zone arena;
};

/* Which agendas are finished before a query is answered. See lua/redis/main.lua. */
enum awaited { AWAITS_NONE, AWAITS_OWN, AWAITS_BATCHES };

/* An operation of the script. */
struct call {
    struct shard *shard;
    const char *operation;
    bool only_reads;
    bool is_harmless; /* it writes nothing that anyone sees */
    bool is_once;     /* it must not be done twice, even if other calls go before it is sent again */
    bool may_defer;   /* without a result it fails for now, and is not sent again at once */
    bool is_look;     /* it tries a shard even if that is down */
    bool tidies;
    bool helps; /* with an agenda */
    enum awaited awaits;
    bool awaits_replicas;
    struct wire argument;
    void (*write_again)(struct redis_store *store, struct wire *argument); /* for one that serves several errands */

    /* Out, until it is closed. */
    const msgpack_object *result;
    const msgpack_object *cargo;
    struct instant now; /* the server's */
    int64_t agenda;     /* 0, or the id of what it has left to do */

    redisReply *reply;
    msgpack_zone *arena;
    msgpack_object tree;
};

struct STORE_DATA redis_request {
    int64_t serial;              /* among the enqueues, or among the reads and commands */
    int64_t scanned;             /* how many jobs, records or shards it has been through */
    struct list_cursor position; /* see searches.c */
};
STORE_DATA_FITS(struct redis_request, struct store_request);

static inline struct redis_request *redis_request_of(const struct store_request *request) {
    return (struct redis_request *)request->store_data;
}

struct STORE_DATA redis_claim {
    int64_t place;
    enum stage stage;
    bool has_successor; /* its server has said that `replace` has taken its unique key */
};
STORE_DATA_FITS(struct redis_claim, struct store_claim);

static inline struct redis_claim *redis_claim_of(const struct store_claim *claim) {
    return (struct redis_claim *)claim->store_data;
}

static inline bool is_cluster(const struct redis_store *store) {
    return store->settings->url.is_cluster;
}

static inline bool has_several_shards(const struct redis_store *store) {
    return store->shards.count > 1;
}

static inline struct shard *shard_at(const struct redis_store *store, size_t index) {
    return ring_at(&store->shards, index);
}

static inline bool is_same_node(const struct node *one, const struct node *other) {
    return one->port == other->port && strcmp(one->host, other->host) == 0;
}

/* Any function below that returns false or NULL for a failure has set `trouble`. */

static inline bool lack_memory(struct redis_store *store) {
    error_describe(&store->trouble, MOONQ_NO_MEMORY, "out of memory");
    return false;
}

/* ---- thread.c ---- */

/* These three are methods of store/io_thread.h. */
moonq_code thread_open(struct io_thread *io, moonq_error *error);
int64_t thread_serve(struct io_thread *io);
void thread_close(struct io_thread *io);
/* Moves what has come into the waiting lines. */
void thread_collect(struct redis_store *store);
/* After a stride that was not the last: has the errands being served wait for their next, or else fails them. */
void thread_set_aside(struct redis_store *store, enum stride stride);
/* For a shard that is no longer down. */
void thread_resume_postponed(struct redis_store *store, struct shard *shard);

/* ---- patience.c ---- */

/* How long a server may be silent. */
int64_t patience_ns(const struct redis_store *store);
/* Lets the links make progress, at most until this real time, and fails the errands whose time is up. It leaves at
 * least one of those being served, and returns false if there is no point in going on for that. */
bool patience_wait(struct redis_store *store, int64_t until_ns);
/* Fails the postponed errands whose time is up. Returns when to do that again. */
int64_t patience_sweep_postponed(struct redis_store *store);
/* Fails all that are being served, for `trouble`. */
void patience_give_up(struct redis_store *store);

/* ---- connection.c ---- */

/* Begins to connect to its node. */
bool connection_start_dialling(struct redis_store *store, struct connection *connection, int64_t patience_ns);
/* Waits until it is open. */
bool connection_dial(struct redis_store *store, struct connection *connection, const struct node *node);
void connection_close(struct connection *connection);
bool connection_is_open(const struct connection *connection);
void connection_send(struct connection *connection, const struct slice *words, size_t count);
/* The same, for words that are terminated and end with NULL. */
void connection_say(struct connection *connection, const char *const *words);
/* The next reply if it has come, for reply_free. */
redisReply *connection_take(struct connection *connection);
/* Waits for it. */
redisReply *connection_await(struct redis_store *store, struct connection *connection);
/* The same, for a call of the script. One may be slow every time, as for a very large job, so the wait doubles with
 * each that goes unanswered. */
redisReply *connection_await_script(struct redis_store *store, struct connection *connection);
/* The same, for a reply that is slow by nature. */
redisReply *connection_await_patiently(struct redis_store *store, struct connection *connection);
/* Sets `trouble` to a sentence about the server, and returns false. */
bool connection_blame(struct redis_store *store, const struct connection *connection, moonq_code code,
                      const char *format, ...) PRINTF_LIKE(4);
/* The same, for an error or a reply that makes no sense. */
bool connection_blame_reply(struct redis_store *store, const struct connection *connection, const redisReply *reply);

void reply_free(redisReply *reply);
/* No data unless it is a string, a status or an error. */
struct slice reply_text(const redisReply *reply);
/* NULL unless it is an array that long. Accepts NULL. */
const redisReply *reply_item(const redisReply *reply, size_t index);
bool reply_is_error(const redisReply *reply, const char *beginning);

/* ---- probes.c ---- */

/* How long a call waits for a server that says nothing. */
int64_t probes_silence_ns(const struct redis_store *store);
bool probes_is_silent(const struct redis_store *store, const struct node *node);
void probes_note_silence(struct redis_store *store, const struct node *node);
/* Never waits. */
void probes_attend(struct redis_store *store);
void probes_close(struct redis_store *store);

/* ---- handshake.c ---- */

/* Connects and logs in. */
bool handshake_greet(struct redis_store *store, struct connection *connection, const struct node *node,
                     struct credentials credentials);
/* Chooses the database, and checks that the server can be trusted with jobs. */
bool handshake_inspect(struct redis_store *store, struct connection *connection);

/* ---- discovery.c ---- */

bool discovery_open(struct redis_store *store);
/* Finds the server that has the shard now. */
bool discovery_locate(struct redis_store *store, struct shard *shard, struct node *node);
/* Whether the sentinels have chosen another master. After a planned failover, the old one takes writes for a while. */
bool discovery_has_switched(struct redis_store *store, struct shard *shard);

/* ---- shards.c ---- */

bool shards_open(struct redis_store *store);
void shards_close(struct redis_store *store);
/* It may be an unlisted one. */
const struct queue *queue_named(struct redis_store *store, struct slice name);
/* NULL only for an unlisted queue. */
struct shard *shard_of(struct redis_store *store, const struct queue *queue);
/* The default queue's. */
static inline struct shard *home_shard(const struct redis_store *store) {
    return shard_at(store, 0);
}
/* On Cluster, tells it of this configuration's queues, and learns of the others. */
bool shards_consult_directory(struct redis_store *store);
/* The same, but it also succeeds if the directory's shard is down. */
bool shards_try_directory(struct redis_store *store);
/* Fails the stride for now, until that shard is no longer down. Returns false. */
bool shard_await(struct redis_store *store, struct shard *shard);
/* Makes one try, unless it is connected. */
bool shard_connect(struct redis_store *store, struct shard *shard);
void shard_disconnect(struct shard *shard);

/* ---- script.c ---- */

bool script_assemble(struct redis_store *store);

/* ---- calls.c ---- */

/* Sends it until it has a result, for as long as an errand waits for that. Without one it makes a single try, and it
 * gives up on a shard that is down. The mail that comes back is delivered. */
bool call_make(struct redis_store *store, struct call *call);
void call_close(struct call *call);

/* ---- records.c ---- */

/* Whether its options and payload are stored apart from its body. */
bool record_is_bulky(const moonq_job *job);
void record_append_id(struct buffer *buffer, struct job_id id);
void record_write_body(struct redis_store *store, struct wire *wire, const moonq_job *job);
void record_write_bulk(struct wire *wire, const moonq_job *job);
void record_write_status(struct wire *wire, const struct store_claim *claim, struct next_state next_state);
/* Accepts NULL. */
void record_write_report(struct wire *wire, const struct job_result *report);
void record_write_progress(struct wire *wire, const struct progress *progress);
/* Finds the result in a stored report. Fails only without memory. */
bool record_read_result(struct redis_store *store, struct slice report, struct slice *result);
/* Sets `job`, `crash_count` and `corrupt_field` from a record, or from a body alone. */
bool record_read(struct redis_store *store, const msgpack_object *record, struct store_claim *claim);
moonq_job *record_read_job(struct redis_store *store, const msgpack_object *record);

/* ---- packing.c: puts as the script takes them ---- */

/* Whether it can go in a run, as one string. */
bool put_is_plain(const struct enqueue_item *put);
/* Without its dependencies. `previous` may be NULL. */
size_t put_weigh(const struct enqueue_item *put, const struct enqueue_item *previous);
/* It stops counting once it has passed MOST_WEIGHT. */
size_t puts_weigh(const struct store_enqueue *enqueue);
/* Whether they must go in chunks. */
bool puts_are_large(const struct store_enqueue *enqueue);
struct packing puts_begin_packing(const struct store_enqueue *enqueue);
/* Writes a list of the next of them, until all are there or it has about MOST_WEIGHT. One that is heavier than that
 * goes alone, because the script reads the whole list in every call that takes anything from it. */
void puts_pack(struct redis_store *store, struct wire *wire, const struct store_enqueue *enqueue,
               struct packing *packing);
/* Whether two plain puts can be in one run. */
bool puts_are_alike(const struct enqueue_item *one, const struct enqueue_item *other);
/* Begins a run's map and the list of its bodies, which are for the caller to write and end. */
void run_begin(struct redis_store *store, struct wire *wire, const struct enqueue_item *first, size_t index,
               bool is_named);
/* An on_failure job, with its queue. */
void follow_up_pack(struct redis_store *store, struct wire *wire, const moonq_job *job);

/* ---- puts.c ---- */

static inline struct shard *puts_destination(struct redis_store *store, const struct store_enqueue *enqueue) {
    return shard_of(store, enqueue->items[0].job->queue);
}

/* Takes a stride for the batch being served, which has puts, and for any behind it that fit into the same call. */
void puts_serve(struct redis_store *store);
/* Begins its map, whose puts are for the caller to write. */
void puts_begin_batch(struct redis_store *store, struct wire *wire, const struct store_enqueue *enqueue);
void puts_refuse_at_maxmemory(struct store_enqueue *enqueue);
/* Takes what the script says has become of a put or a batch, if that is this batch. */
bool puts_hear(struct redis_store *store, struct store_enqueue *enqueue, const msgpack_object *decision);

/* ---- large_puts.c ---- */

enum stride large_puts_advance(struct redis_store *store, struct store_enqueue *enqueue);
bool large_puts_have_begun(struct redis_store *store, const struct store_enqueue *enqueue);
/* For any batch that is about to be completed. */
void large_puts_forget(struct redis_store *store, const struct store_enqueue *enqueue);

/* ---- children.c ---- */

/* The record of a put, without the id. */
void children_write_key(struct wire *wire, const struct enqueue_item *put);
void children_write_records(struct wire *wire, const struct enqueue_item *items, size_t count, bool are_stored);
/* Appends them in the form of core/child_record.h. */
void children_read_records(struct slice stored, struct buffer *records);
/* NULL if it has none, or that has been lost. */
const struct store_claim *children_find_parent(const struct redis_store *store, const struct store_enqueue *enqueue);
/* Whether their parent is in another shard. */
bool children_are_distant(struct redis_store *store, const struct store_enqueue *enqueue);
/* Gives such a parent the records of the next puts, if there are any, and counts them. Unless they are stored, it
 * refuses the batch if the parent may make no more children. */
bool children_record_distant(struct redis_store *store, struct store_enqueue *enqueue, bool are_stored,
                             size_t *recorded);
/* Tells such a parent, if there is one, that the next puts are stored. Returns whether to go on. A failure only has the
 * engine send those children again under the same ids. */
bool children_confirm_distant(struct redis_store *store, struct store_enqueue *enqueue, size_t *confirmed);

/* ---- trips.c ---- */

/* What a trip asks one shard for. */
struct wish {
    size_t starts;
    size_t prefetch;
    size_t idle;
    bool takes_suspect;
};

/* The sync that is being served. */
struct trip {
    struct store_sync *sync;
    struct store_claim *grants; /* in `claims` like any other, until they are handed over */
    size_t grant_count;
    size_t started_count;
    struct shard *has_suspect; /* which waits for a worker */
    bool is_held_back;         /* by a suspect */
    bool is_sated;             /* some shard has not listed it as hungry */
    int64_t began_ns;
    size_t call_count;
    bool has_cargo; /* from the last call */
};

/* Whether the claim, which may be NULL, is one of the shard's and has not been lost. */
bool is_held_in(struct redis_store *store, const struct store_claim *claim, const struct shard *shard);
/* Serves and completes the one sync in `serving`. */
void trips_serve(struct redis_store *store);
/* Tells the shard all the news that it has not had, and then the wish, which may be NULL. A shard that is down
 * is passed over. */
bool trips_visit(struct redis_store *store, struct trip *trip, struct shard *shard, const struct wish *wish);
/* Writes the members of a trip that say which jobs this process holds. */
void trips_write_holdings(struct redis_store *store, struct call *call);
/* Marks the claims that a shard says are lost or cancelled, if that is its result. */
void trips_take_revocations(struct redis_store *store, const struct call *call);

/* ---- settles.c ---- */

/* Writes as many of the shard's settles as a call can take, and marks them STAGE_SENDING. Returns whether any are left.
 */
bool settles_pack(struct redis_store *store, struct call *call, const struct store_sync *sync);

/* ---- claims.c ---- */

/* Visits the shards whose queues this process serves. */
bool claims_gather(struct redis_store *store, struct trip *trip);
void claims_write_wish(struct redis_store *store, struct call *call, const struct wish *wish, bool is_urgent);
bool claims_take_cargo(struct redis_store *store, struct trip *trip, const struct call *call, const struct wish *wish);
/* Gives the grants to the batch, or else drops them. The caller holds the lock. */
void claims_hand_over(struct redis_store *store, struct trip *trip, bool succeeded);

/* ---- news.c ---- */

/* Takes in the call's mail. After a failure, the same mail may be delivered again. */
bool news_deliver(struct redis_store *store, const struct call *call);
/* Takes the record of a job that has ended, to be announced. */
bool news_read_ending(struct redis_store *store, const msgpack_object *record);
void news_announce_endings(struct redis_store *store);
/* Whether the shard's last reply has left mail to fetch or debts to repay. */
bool news_is_pending(const struct shard *shard);
/* Sees to that and to its doubts, for a short time at most. */
void news_catch_up(struct redis_store *store, struct shard *shard);
/* Works on an agenda for one call, which fails for now unless that is then done. */
bool news_await_agenda(struct redis_store *store, struct shard *shard, int64_t id, bool awaits_replicas);
/* Hears the bells, and looks at the shards that are due for it. Returns when the next will be. */
int64_t news_attend(struct redis_store *store);
/* A call that only tidies, and fetches news. */
bool news_look(struct redis_store *store, struct shard *shard);

/* ---- watches.c ---- */

/* Begins a check if one is due, or goes on with it. Returns whether it has more to do at once. */
bool watches_attend(struct redis_store *store);
/* For a job whose end has been heard of. */
void watches_account_for(struct redis_store *store, struct job_id id);
void watches_close(struct redis_store *store);

/* ---- debts.c ---- */

bool debts_repay(struct redis_store *store, struct shard *shard);

/* ---- searches.c, pages.c, attempts.c and queries.c ---- */

/* Makes the next call for a query that has a filter. */
enum stride search_advance(struct redis_store *store, struct store_request *request);
/* It does without the directory if that is down and the filter may not need it. */
bool search_consult_directory(struct redis_store *store, const moonq_filter *filter);
void search_write_filter(struct wire *wire, const moonq_filter *filter);
/* Appends them to the list, up to its limit. */
bool search_take_jobs(struct redis_store *store, struct job_list *found, const msgpack_object *records);
/* Makes the next call for a browse. */
enum stride pages_advance(struct redis_store *store, struct store_read *read);
/* Whether the shard has a job with this id. A failure counts as no. */
bool search_finds_id(struct redis_store *store, struct shard *shard, struct job_id id);
enum stride attempts_advance(struct redis_store *store, struct store_request *request);
/* Takes a stride for the query being served. */
void queries_serve(struct redis_store *store);

#endif
