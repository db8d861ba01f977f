/* What the files of the SQLite store share. All of it belongs to the store's thread, unless it says otherwise.
 *
 * A request is served in two steps. The first changes only the database, inside a transaction, and may be undone. The
 * second follows the commit, and changes what the engine can see. */
#ifndef MOONQ_STORE_SQLITE_STATE_H
#define MOONQ_STORE_SQLITE_STATE_H

#include "core/inputs.h"
#include "core/wrr.h"
#include "store/dedupe.h"
#include "store/id_remap.h"
#include "store/io_thread.h"
#include "store/next_state.h"
#include "store/sqlite/file.h"
#include "store/sqlite/run.h"

/* The counters know the states of a job, and this one. Its row says that it is ready. */
enum { STATE_RESERVED = STATE_COUNT, ROW_STATE_COUNT };

/* Sets of them. */
enum {
    ANY_STATE = (1 << ROW_STATE_COUNT) - 1,
    HELD_STATES = 1 << MOONQ_STATE_RUNNING | 1 << STATE_RESERVED,
    UNFINISHED_STATES = ((1 << MOONQ_STATE_DONE) - 1) | HELD_STATES
};

/* How long each stride of an order keeps its queues from starting jobs. */
#define BAR_NS MOONQ_SECOND

/* How many rows and bytes a piece of work takes on where it cannot stop for a full chunk (database.h). */
enum { STRIDE = 1000, STRIDE_BYTES = 8 << 20 };

/* Where a request stands after one transaction. */
enum step {
    STEP_FINISHED,
    STEP_CONTINUES,    /* it needs another chunk */
    STEP_WAITS,        /* it cannot go on before other long work has, which upkeep_run may be able to do */
    STEP_IS_LOCKED_OUT /* the transaction could not begin */
};

/* One queue. */
struct lane {
    struct wrr_entry share;
    const struct queue *queue;
    int64_t capacity;    /* UNSET: none */
    int64_t concurrency; /* 0: no limit */
    struct rate rate;
    bool served;

    /* Its row. */
    int64_t jobs[ROW_STATE_COUNT];
    bool paused;
    int64_t barred_until_ns;
    int64_t staged;
    bool changed;

    bool exhausted;    /* while claims are granted */
    size_t allotted;   /* likewise */
    int64_t allowance; /* likewise: the starts that its limits leave */
    int64_t incoming;  /* while puts are checked */
};

/* The size of the jobs in one final state, as far as they have been measured. */
struct kept_bytes {
    int64_t bytes;
    int64_t measured_turn;
};

enum { FINAL_STATE_COUNT = STATE_COUNT - MOONQ_STATE_DONE };

/* The file's counters, as of the current transaction. */
struct books {
    int64_t version; /* SQLite's data_version when they were read, or 0 if they must be read again */
    int64_t last_place;
    int64_t serial;
    struct store_stats totals;
    int64_t chunks;
    struct kept_bytes kept[FINAL_STATE_COUNT];
    bool may_have_backlog;
    bool changed;
    struct ring lanes; /* the catalog's queues in order, and then unlisted ones */
    struct lane spare; /* stands in for one that there was no memory for */
};

enum list { LIST_READY, LIST_SCHEDULED, LIST_FINISHED, LIST_COUNT };

/* The one suspect that this process may hold. */
struct suspect {
    uint64_t token; /* 0 without one */
    bool runs_alone;
};

/* What is forgotten if the transaction fails. */
struct transaction {
    struct run entering[LIST_COUNT];
    int64_t posted_turn; /* jobs that have finished after this have not been posted to their watchers */
    bool has_unposted;
    size_t finished_count; /* that trimming has to keep up with */
    size_t prefetched_bytes;
    bool ends_prefetching; /* the next job must not be prefetched */
    struct suspect suspect;
    enum { BONDS_UNKNOWN, BONDS_ABSENT, BONDS_PRESENT } bonds; /* whether any job has one */
    struct store_command *order;                               /* the cancel, purge or retry at hand */
    int64_t lapsed_before_ns; /* a lease that ran out later may have a renewal waiting for its turn */
    uint64_t dropped_count;   /* of failed jobs that trimming has deleted */
    int64_t met_staged;       /* 0, or the place of a staged job that a lookup has found */
    bool leaves_work;         /* for upkeep_run */
    bool enrolled;
    bool stirred;     /* it has made work for a claim */
    bool revoked_own; /* it has cancelled a job that this process holds */
    enum { ROOM_UNKNOWN, ROOM_ENOUGH, ROOM_SHORT } room;
};

/* See desk.c. */
struct desk {
    struct sqlite_store *store;
    int64_t next_look_ns;
    int64_t next_upkeep_ns;
    int64_t next_sweep_ns;

    struct request_queue ongoing;   /* the requests that have begun and need more transactions */
    struct store_request *leader;   /* NULL, or the one of them whose puts later requests must not overtake */
    struct request_queue held_back; /* those later requests */

    bool upkeep_is_next;    /* rather than an ongoing request */
    bool awaits_turn;       /* for a chunk, which is then not to lose it to a request that came later */
    bool owes_request;      /* none has been served since the last chunk */
    int64_t next_chunk_ns;  /* until then, requests come first */
    int64_t resume_ns;      /* until then, there is no chunk at all */
    int64_t seen_chunks;    /* the file's count of them */
    int64_t seen_chunks_ns; /* when that last moved */
};

struct sqlite_store {
    struct io_thread io;
    struct desk desk;
    struct file file;
    struct database *database; /* the file's */
    int64_t process;           /* the lock file's */
    int64_t boot;

    struct instant now; /* of the current transaction */
    struct books books;
    struct transaction transaction;
    struct ring finished;     /* of records to announce after the commit */
    struct buffer ended;      /* of struct ended_job, for ties_release */
    struct staging *stagings; /* of the large batches that this process is sending */
    int64_t asked_turn_ns;    /* the steady time at which it began to wait for the turn to write */
    int64_t advanced_ns;      /* the real steady time of the last commit that it has made or seen */
    struct id_remap id_remap;
    struct buffer grants; /* of claims to hand over then. The engine's own may still be in use for a settle. */
    size_t grants_handed_over;
    struct buffer scratch;
    msgpack_zone arena;
    struct match_arguments { /* of a scan, which SQLite reads at each row */
        char id[MOONQ_ID_SIZE];
        char states[128];
    } match_arguments;

    struct suspect suspect;
    int64_t revocations;     /* as last seen in this process's row */
    int64_t read_turn;       /* of the last outcome that has been announced */
    int64_t discarded_turn;  /* of the last that has been deleted */
    int64_t reported_due_ns; /* the wall time of the next scheduled job, as the engine knows it */
    bool works;              /* it has been asked for claims */
    bool wants_upkeep;       /* a transaction has left work for upkeep_run, or a request waits for it */
    bool watches;            /* it has been asked to watch a job */
};

/* How far a read or a command has got. */
struct STORE_DATA sqlite_request {
    int64_t cursor;         /* the last place, rowid or position that it has dealt with */
    int64_t command_number; /* 0, or the number under which it has left work in the backlog */
    int64_t first_serial;   /* the file's serial when it began */
};
STORE_DATA_FITS(struct sqlite_request, struct store_request);

static inline struct sqlite_request *sqlite_request_of(const struct store_request *request) {
    return (struct sqlite_request *)request->store_data;
}

/* The place of the claim's job. */
static inline int64_t claim_place(const struct store_claim *claim) {
    return claim->store_data[0];
}

/* ---- books.c ---- */

bool books_open(struct sqlite_store *store);
void books_close(struct sqlite_store *store);
/* Reads them again if another process has committed, and returns whether it had to. */
bool books_refresh(struct sqlite_store *store);
void books_write(struct sqlite_store *store);

int64_t books_next_serial(struct sqlite_store *store);
struct lane *lane_named(struct sqlite_store *store, const char *name);
struct lane *lane_of(struct sqlite_store *store, const struct queue *queue);
int64_t lane_unfinished(const struct lane *lane);
/* Lets those who wait for long work see that it gets on. */
void books_count_chunk(struct sqlite_store *store);
/* Counts a row's change of state. ROW_ABSENT stands for no row. */
enum { ROW_ABSENT = -1 };
void books_move(struct sqlite_store *store, struct lane *lane, int from, int to);

/* A bar that lies further ahead than any can is from before the machine restarted. */
static inline bool lane_is_barred(const struct lane *lane, int64_t monotonic_ns) {
    return lane->barred_until_ns > monotonic_ns && lane->barred_until_ns <= monotonic_ns + BAR_NS;
}

static inline bool lane_can_start(const struct lane *lane) {
    bool is_saturated =
        lane->concurrency > 0 && lane->jobs[MOONQ_STATE_RUNNING] + lane->jobs[STATE_RESERVED] >= lane->concurrency;
    return lane->served && !lane->paused && lane->jobs[MOONQ_STATE_READY] > 0 && !is_saturated;
}

/* ---- lists.c ---- */

/* Call these after the job's row has been given that state, and before it loses it. A blocked job enters with one
 * obstacle, which dependencies_count clears. */
void lists_enter(struct sqlite_store *store, int64_t place, int state);
void lists_leave(struct sqlite_store *store, int64_t place, int state);
/* Must come before a list is read. */
void lists_flush(struct sqlite_store *store);

/* ---- rows.c ---- */

#define RECORD_COLUMNS                                                                                                 \
    "jobs.place, id, task, jobs.queue, tag, priority, options, payload_size, enqueued_at, jobs.state, attempts, "      \
    "due_at, started_at, finished_at, deaths, progress, note, error_kind, error_message, error_traceback, value, "     \
    "CASE WHEN payload_size THEN (SELECT payload FROM payloads WHERE place = jobs.place) END"

/* job_kept_bytes() of a row of `jobs`. */
#define ROW_WEIGHT                                                                                                     \
    "payload_size + ifnull(length(value), 0) + ifnull(length(CAST(error_message AS BLOB)), 0) + "                      \
    "ifnull(length(CAST(error_traceback AS BLOB)), 0)"

/* The assignments that make a row of `jobs` forget its attempts. */
#define FRESH_ATTEMPTS                                                                                                 \
    "attempts = 0, started_at = 0, deaths = 0, suspect = 0, progress = NULL, note = NULL, error_kind = NULL, "         \
    "error_message = NULL, error_traceback = NULL, value = NULL"

/* What a row says beyond the job's record. */
struct row_facts {
    int64_t place;
    uint32_t crash_count;
    const char *corrupt_field;
};

/* Makes a record of a row that starts with RECORD_COLUMNS. NULL, with the database failed, without memory. */
moonq_job *row_read(struct sqlite_store *store, sqlite3_stmt *row, struct row_facts *facts);
int64_t row_deaths(sqlite3_stmt *row);
/* A job that is ready and `is_held` is reserved. */
int row_state_of(sqlite3_stmt *row, int column, bool is_held);
/* Inserts a new job, and returns its place. One that has a flow is blocked, and goes to ties_tie next. */
int64_t row_insert(struct sqlite_store *store, const moonq_job *job);
/* Only writes the row and the payload. */
void row_write(struct sqlite_store *store, const moonq_job *job, int64_t place, const char *state, int64_t turn);
void row_write_payload(struct sqlite_store *store, int64_t place, struct slice payload);
/* 0 if no job has the id. */
int64_t row_place_of(struct sqlite_store *store, struct job_id id);
/* NULL only after a failure. */
moonq_job *row_find(struct sqlite_store *store, int64_t place);
/* Likewise, but with no more than the first part of a long `after`. */
moonq_job *row_find_abridged(struct sqlite_store *store, int64_t place);
/* Fails a blocked job, takes the report, and enqueues its on_failure job. */
void row_fail(struct sqlite_store *store, int64_t place, struct job_result *result);
/* Ends a job that no live claim holds as cancelled. */
void row_cancel(struct sqlite_store *store, int64_t place, int state);
/* Likewise, and has ties_release delete it when its dependants have been told. */
void row_purge(struct sqlite_store *store, int64_t place, int state);
/* Deletes a finished job, and frees its unique key. */
void row_erase(struct sqlite_store *store, int64_t place);
/* The jobs must have left their lists, or be about to. */
void rows_delete(struct sqlite_store *store, struct run run);

/* ---- ties.c: what blocks a job, and what follows from its end ---- */

struct ended_job {
    int64_t place;
    int state;
    bool is_purged;
};

/* Whether any job of the store has a dependency, a step, a child or either kind of key. */
bool ties_exist(struct sqlite_store *store);
/* For a job that has just been blocked and has its dependencies written: takes its keys, and counts its obstacles. */
void ties_tie(struct sqlite_store *store, int64_t place, const moonq_job *job, bool supersedes);
/* With none left, the job is ready or scheduled. */
void ties_set_obstacles(struct sqlite_store *store, int64_t place, int64_t count);
/* Does nothing to a job that is not blocked. */
void ties_clear_obstacle(struct sqlite_store *store, int64_t place);
/* Brings about what follows from the jobs that have ended, without recursion. What does not fit into the chunk goes to
 * the backlog. */
void ties_release(struct sqlite_store *store);
/* The part of that which may be long, for the dependants after the rowid `cursor`. */
void ties_release_dependants(struct sqlite_store *store, struct ended_job ended, int64_t cursor);

/* ---- dependencies.c ---- */

/* Writes one item of a job's `after`, and returns whether that job was found. `outcome` may be NULL. A staged job
 * counts only if its place is in `own`, and otherwise sets the transaction's `met_staged`. */
bool dependency_write(struct sqlite_store *store, int64_t place, int64_t position, struct job_id id,
                      const moonq_job *outcome, struct run own);
/* Adds a blocked job's unfinished dependencies from a position on to its `obstacles`, which leaves out the count
 * itself. It fails the job if one of them can never be done. */
void dependencies_count(struct sqlite_store *store, int64_t place, int64_t position, int64_t obstacles);
void dependencies_resume_count(struct sqlite_store *store, int64_t place);
/* Tells the dependants after the rowid `*cursor`, until the chunk is full. Returns whether all have been told. */
bool dependants_tell(struct sqlite_store *store, struct ended_job ended, int64_t *cursor);

/* ---- after_lists.c ---- */

/* The `after` of a staged job is kept in parts of this many ids. */
enum { IDS_A_PART = 200 };

/* If the id at `last` ends a part that does not go into the job's row, writes that part. */
void after_list_write_part(struct sqlite_store *store, int64_t place, const struct job_constraints *constraints,
                           size_t last);
/* For a job that is staged. */
void after_list_correct(struct sqlite_store *store, int64_t place, int64_t position, struct job_id new_id);
/* Takes the record that was made of a row, or NULL, and returns one with the whole list. NULL only after a failure. */
moonq_job *after_list_complete(struct sqlite_store *store, int64_t place, moonq_job *job);

/* ---- leftovers.c: the rows that a job has in any number ---- */

/* Deletes the jobs' dependencies, steps and child records, and if they `are_deleted`, their long lists of ids. */
void leftovers_delete(struct sqlite_store *store, struct run run, bool are_deleted);
/* Deletes the steps and child records of a job that waits. If that is long work, the job is blocked until it is done.
 */
void leftovers_restart(struct sqlite_store *store, int64_t place);
void leftovers_resume_restart(struct sqlite_store *store, int64_t place);

/* ---- backlog.c: work that is left for later transactions ---- */

/* The numbers are stored. */
enum deferred_kind {
    DEFERRED_LEFTOVERS = 1, /* leftovers_delete, up to the place `cursor` */
    DEFERRED_DEPENDANTS,    /* ties_release_dependants */
    DEFERRED_OBSTACLE,      /* ties_clear_obstacle */
    DEFERRED_COUNT,         /* dependencies_resume_count */
    DEFERRED_RESTART        /* leftovers_resume_restart */
};

struct deferred {
    enum deferred_kind kind;
    int64_t place;
    int64_t cursor;
    bool deletes;
};

/* What an order causes is left to that order, which alone knows the jobs that it is to cancel and not to fail. */
void backlog_add(struct sqlite_store *store, struct deferred work);
/* Whether work is left that needs this job's row as it is. It must be neither deleted nor retried until then. */
bool backlog_needs(struct sqlite_store *store, int64_t place);
bool backlog_has_unowned(struct sqlite_store *store);
/* Both work until the chunk is full. The first returns whether the order's share is finished. */
bool backlog_run_for(struct sqlite_store *store, int64_t command);
void backlog_run_unowned(struct sqlite_store *store);

/* ---- holders.c: unique keys ---- */

/* If it `supersedes` the holder, the caller gives it an obstacle, which the holder's end clears. */
void holders_enter(struct sqlite_store *store, int64_t place, const moonq_job *job, bool supersedes);
void holders_note_end(struct sqlite_store *store, int64_t place);
bool holders_is_superseded(struct sqlite_store *store, int64_t place);
/* Gives a waiting holder a new payload and fresh attempts. */
void holders_replace(struct sqlite_store *store, int64_t place, struct slice payload);
/* Whether the job came with `replace`, and so can expect its own payload to be replaced. */
bool holders_expects_replacement(struct sqlite_store *store, int64_t place);
/* The record of a finished job that still holds its key, whatever `keep` says. NULL if there is none. */
moonq_job *holders_recall(struct sqlite_store *store, struct job_id id);
bool holders_find(void *store, const struct queue *queue, const char *unique, struct unique_owner *holder);

/* ---- idempotency.c: the records of idempotency keys ---- */

/* The digest of the key with this id, or 0 if it is not remembered. If it is, sets `job`. */
int64_t key_record_find(struct sqlite_store *store, struct job_id id, struct job_id *job);
/* For a job with a key that is not remembered. `final_id` is its own, or that of the job that it has joined. */
void key_record_write(struct sqlite_store *store, const moonq_job *job, struct job_id final_id);
void key_record_note_end(struct sqlite_store *store, int64_t place);
bool key_records_need_trimming(struct sqlite_store *store);
void key_records_trim(struct sqlite_store *store);

/* ---- orders.c, for ties.c ---- */

/* If the order at hand matches this blocked job, cancels it on the order's behalf, and returns true. An order goes a
 * chunk at a time, and would otherwise miss a match whose state it has itself changed. */
bool order_take_early(struct sqlite_store *store, int64_t place);

/* ---- attempts.c and children.c: inputs, steps and child records ---- */

enum step attempts_read(struct sqlite_store *store, struct store_read *read);
void attempts_write_step(struct sqlite_store *store, struct store_command *command);

enum { CHILD_RECORDS_A_ROW = 64 };

/* For puts that have keys and ids. `batch` is the number of a large batch, or 0. */
void children_write(struct sqlite_store *store, int64_t parent, const struct enqueue_item *items, size_t count,
                    int64_t batch);
enum step children_read(struct sqlite_store *store, int64_t parent, struct store_read *read);
void children_forget_outside_steps(struct sqlite_store *store, int64_t parent);

/* ---- timetable.c ---- */

void timetable_enrol(struct sqlite_store *store, struct store_command *command);
bool timetable_is_due(void *store, const struct store_tick *tick);
void timetable_record(struct sqlite_store *store, const struct enqueue_item *put);

/* ---- rates.c ---- */

/* How many more starts the lane's rate allows now. If none, it brings `*next_ns` forward to the steady time of the
 * next. */
int64_t rate_allowance(struct sqlite_store *store, const struct lane *lane, int64_t *next_ns);
void rate_count_start(struct sqlite_store *store, const struct lane *lane);

/* ---- puts.c, claims.c and settles.c: the two steps of each part of a batch ---- */

/* Stores the puts or refuses them. Returns false, and changes nothing, if they have to be staged. */
bool puts_write(struct sqlite_store *store, struct store_enqueue *enqueue);
/* Vets a single put whose id is known to be taken. */
moonq_code put_vet_existing(struct sqlite_store *store, struct enqueue_item *put, moonq_error *error);
/* Whether its sender may still enqueue. */
moonq_code put_check_sender(struct sqlite_store *store, const struct enqueue_item *put, bool came_after_shutdown,
                            moonq_error *error);
moonq_code put_check_disk(struct sqlite_store *store, const struct enqueue_item *put, moonq_error *error);
/* Whether its queue has room for it after `earlier` others of its batch. */
moonq_code put_check_capacity(struct sqlite_store *store, const struct enqueue_item *put, int64_t earlier,
                              moonq_error *error);
/* The place of the job that records it as a child, or 0. */
int64_t put_parent_place(const struct sqlite_store *store, const struct enqueue_item *put);
/* For a put that has made no job: has its future follow the job that stands for it. */
void put_follow_existing(struct sqlite_store *store, struct enqueue_item *put);

void settles_write(struct sqlite_store *store, struct store_sync *sync);
/* Moves a job that this process holds from reserved to running. */
void settles_write_start(struct sqlite_store *store, const struct store_claim *claim);
void claims_write(struct sqlite_store *store, struct store_sync *sync);
void claims_conclude(struct sqlite_store *store, struct store_sync *sync, bool committed);

/* ---- processes.c: leases, recovery, and outcomes for other processes ---- */

void process_enrol(struct sqlite_store *store);
/* With a `start_window_ns`, it also notes that this process may start jobs for so long. */
void process_renew_lease(struct sqlite_store *store, int64_t start_window_ns);
/* How long a process may still start a job without asking again. The second is for all that hold a job of the lane. */
int64_t process_start_wait_ns(struct sqlite_store *store, int64_t process);
int64_t process_longest_start_wait_ns(struct sqlite_store *store, const struct lane *lane);
void process_report_workers(struct sqlite_store *store, size_t workers);
/* Has the holder of a running job look at its claims again. */
void process_notify(struct sqlite_store *store, int64_t holder);
/* Raises the flags of the claims that have been cancelled or taken away. */
void process_check_claims(struct sqlite_store *store);
/* Another process that has died, or that holds jobs past its lease, or 0. */
int64_t process_find_lapsed(struct sqlite_store *store);
void process_recover(struct sqlite_store *store, int64_t process);
uint64_t process_count_other_workers(struct sqlite_store *store);

/* ---- outcomes.c ---- */

void outcomes_watch(struct sqlite_store *store, int64_t place);
/* Copies the jobs that this transaction has finished for the other processes that watch them. */
void outcomes_post(struct sqlite_store *store);
/* Announces the copies that have come for this process. */
void outcomes_read(struct sqlite_store *store);
void outcomes_discard_read(struct sqlite_store *store);

/* ---- upkeep.c: what comes due with time ---- */

/* The wall time of the next scheduled job, or NEVER. */
int64_t upkeep_next_due_ns(struct sqlite_store *store);
bool upkeep_is_due(struct sqlite_store *store);
/* Recovers jobs and readies those that are due. */
void upkeep_before_claims(struct sqlite_store *store);
/* Does that, and then a chunk of the long work that is left over. */
void upkeep_run(struct sqlite_store *store);

/* ---- keep.c: deleting finished jobs and expired keys ---- */

bool keep_is_due(struct sqlite_store *store);
void keep_trim(struct sqlite_store *store);
/* Before a job leaves a final state in any other way. */
void keep_note_leaving(struct sqlite_store *store, int64_t place, int state);

/* ---- query.c and orders.c ---- */

/* Both carry out one chunk, and keep their position in the struct sqlite_request. */
enum step question_answer(struct sqlite_store *store, struct store_read *read);
enum step order_carry_out(struct sqlite_store *store, struct store_command *command);
/* When it has ended in any way. Its share of the backlog, if any is left, becomes anyone's. */
void order_close(struct sqlite_store *store, const struct store_command *command);

/* ---- scan.c ---- */

/* A pass over the jobs that match a filter, in order of arrival. It passes over those of uncommitted batches. */
struct scan {
    sqlite3_stmt *row;
    int64_t *last_place; /* that it has dealt with */
    enum step step;      /* once scan_next has returned false */

    /* The match at hand. */
    int64_t place;
    struct lane *lane;
    int state;
    int64_t holder; /* a process, or 0 */
};

/* `states` has a bit for each state that is wanted. */
struct scan scan_open(struct sqlite_store *store, const moonq_filter *filter, unsigned states, int64_t *last_place);
/* Counts the match at hand as dealt with, and finds the next, unless the chunk is full. */
bool scan_next(struct sqlite_store *store, struct scan *scan);
/* For a blocked job. */
bool query_matches(struct sqlite_store *store, const moonq_filter *filter, int64_t place);
/* Gives MOONQ_NOT_FOUND for a filter with an id that no job has. */
moonq_code query_check_id(struct sqlite_store *store, const moonq_filter *filter);

/* ---- browse.c and ages.c ---- */

void browse_read_page(struct sqlite_store *store, struct store_read *read);
/* Since when the lane's longest waiting ready job has been due, or 0. */
int64_t ages_oldest_ready_ns(struct sqlite_store *store, const struct lane *lane);

/* ---- transactions.c ---- */

/* Waits for the turn until `until_ns`. After a failure there is no transaction. */
bool transaction_begin_writing(struct sqlite_store *store, int64_t until_ns);
bool transaction_begin_reading(struct sqlite_store *store);
/* Both return whether all went well. */
bool transaction_commit(struct sqlite_store *store);
bool transaction_end_reading(struct sqlite_store *store);

/* ---- requests.c ---- */

/* Serves the batches at the front of the line in one transaction. With `holds_back`, it stops at one that keeps its
 * order. It also stops at one that is too large, which it gives as `unfinished`, for request_advance. */
enum step requests_serve_batches(struct sqlite_store *store, struct request_queue *waiting, bool holds_back,
                                 struct store_request **unfinished);
/* One transaction for a query or such a batch. A request that is finished has been completed. */
enum step request_advance(struct sqlite_store *store, struct store_request *request);
/* Completes it with the database's failure. */
void request_fail(struct sqlite_store *store, struct store_request *request);
/* Whether it must not be served before the earlier puts of which this is true. */
bool request_keeps_order(struct store_request *request);
/* One transaction for upkeep_run. Returns false if it was locked out. */
bool requests_run_upkeep(struct sqlite_store *store);

/* ---- desk.c: the order in which requests and long work are served ---- */

/* The `serve` method of store/io_thread.h. */
int64_t desk_serve(struct io_thread *io);

#endif
