/* The work of the I/O thread. It serves requests in their order, and shares its time evenly between them and the chunks
 * of long work. In between it looks for what other processes have done. */
#include "store/sqlite/state.h"

static const int64_t LOOK_PERIOD_NS = 10 * MOONQ_MILLISECOND;
static const int64_t UPKEEP_PERIOD_NS = 250 * MOONQ_MILLISECOND;
/* How long a question waits for the writes before it, while the file is locked. */
static const int64_t OVERTAKING_AFTER_NS = 200 * MOONQ_MILLISECOND;
/* Neither a lock of another program's nor the long work of another process gives a sign when it ends. */
static const int64_t BUSY_PAUSE_NS = 2 * MOONQ_MILLISECOND;

/* Only its address is used, because it may have been freed. */
static void note_end(struct desk *desk, const struct store_request *request) {
    if (request == desk->leader) {
        desk->leader = NULL;
        request_queue_prepend(&desk->store->io.waiting, &desk->held_back);
    }
}

/* ---- Timeouts ---- */

static bool has_timed_out(const struct desk *desk, const struct store_request *request, int64_t progressed_ns) {
    return io_thread_deadline_ns(&desk->store->io, request, progressed_ns) <= os_monotonic_ns();
}

/* Looking needs no lock. A count is for a drain, though, which must not miss the jobs that wait ahead of it. */
static bool may_overtake(struct store_request *request) {
    return request->type == STORE_READ && !is_read(request, STORE_COUNT_UNFINISHED);
}

static bool overtakes(const struct desk *desk, struct store_request *request) {
    int64_t locked_since_ns = max_i64(request->arrived_ns, desk->store->advanced_ns);
    return may_overtake(request) && os_monotonic_ns() - locked_since_ns >= OVERTAKING_AFTER_NS;
}

/* Fails the requests that have timed out, and moves the questions that have waited long enough to `overtaking`. */
static void sweep_line(struct desk *desk, struct request_queue *line, struct request_queue *overtaking) {
    struct request_queue all = {0};
    request_queue_append(&all, line);
    while (all.first) {
        struct store_request *request = request_queue_pop(&all);
        if (overtaking && may_overtake(request)) {
            request_queue_push(overtakes(desk, request) ? overtaking : line, request);
        } else if (has_timed_out(desk, request, desk->store->advanced_ns)) {
            request_fail(desk->store, request);
            note_end(desk, request);
        } else {
            request_queue_push(line, request);
        }
    }
}

/* Any commit of another process counts as progress, since turns are given in order. */
static void sweep(struct desk *desk) {
    struct sqlite_store *store = desk->store;
    if (transaction_begin_reading(store)) {
        transaction_end_reading(store);
    }
    struct request_queue questions = {0};
    bool can_read = !store->database->trouble;
    database_check(store->database, SQLITE_BUSY);
    sweep_line(desk, &desk->ongoing, NULL);
    sweep_line(desk, &desk->held_back, can_read ? &questions : NULL);
    sweep_line(desk, &desk->store->io.waiting, can_read ? &questions : NULL);
    request_queue_prepend(&desk->store->io.waiting, &questions);
}

static void wait_for_lock(struct desk *desk) {
    if (os_monotonic_ns() >= desk->next_sweep_ns) {
        sweep(desk);
        desk->next_sweep_ns = os_monotonic_ns() + LOOK_PERIOD_NS;
    }
    if (desk->store->file.lockfile.ticket == 0) {
        platform_sleep(BUSY_PAUSE_NS);
    }
}

/* ---- Long work ---- */

/* Returns false if the request has timed out, because the work that it waits for does not get on. */
static bool wait_for_other_work(struct desk *desk, struct store_request *request) {
    struct sqlite_store *store = desk->store;
    store->wants_upkeep = true;
    if (store->books.chunks != desk->seen_chunks) {
        desk->seen_chunks = store->books.chunks;
        desk->seen_chunks_ns = os_monotonic_ns();
        return true;
    }
    desk->resume_ns = os_monotonic_ns() + BUSY_PAUSE_NS;
    if (!has_timed_out(desk, request, desk->seen_chunks_ns)) {
        return true;
    }
    database_fail(store->database, TROUBLE_PASSING, MOONQ_UNAVAILABLE,
                  "has jobs that a process is in the middle of changing, and that process does not go on");
    request_fail(store, request);
    return false;
}

/* For a request that is in no line. */
static void follow_up(struct desk *desk, struct store_request *request, enum step step) {
    if (step == STEP_CONTINUES) {
        request->arrived_ns = os_monotonic_ns();
    }
    if (step == STEP_FINISHED || (step == STEP_WAITS && !wait_for_other_work(desk, request))) {
        note_end(desk, request);
    } else {
        request_queue_push(&desk->ongoing, request);
    }
}

/* Returns false if it was locked out. */
static bool advance_first(struct desk *desk, struct request_queue *line) {
    struct store_request *request = request_queue_pop(line);
    enum step step = request_advance(desk->store, request);
    if (step == STEP_IS_LOCKED_OUT && line != &desk->ongoing) {
        request_queue_push_front(line, request);
    } else {
        follow_up(desk, request, step);
    }
    return step != STEP_IS_LOCKED_OUT;
}

static bool has_long_work(const struct desk *desk) {
    return desk->ongoing.first || desk->store->wants_upkeep;
}

/* An ongoing question needs no turn, so it does not wait while upkeep is locked out. */
static void serve_chunk(struct desk *desk) {
    int64_t began_ns = os_monotonic_ns();
    bool is_upkeep = desk->store->wants_upkeep && (desk->upkeep_is_next || !desk->ongoing.first);
    bool was_served = is_upkeep ? requests_run_upkeep(desk->store) : advance_first(desk, &desk->ongoing);
    desk->upkeep_is_next = !is_upkeep;
    desk->awaits_turn = !was_served;
    desk->owes_request = was_served;
    desk->next_chunk_ns = 2 * os_monotonic_ns() - began_ns;
    if (!was_served) {
        wait_for_lock(desk);
    }
}

/* ---- Requests ---- */

static bool serve_batches(struct desk *desk) {
    struct store_request *unfinished = NULL;
    enum step step = requests_serve_batches(desk->store, &desk->store->io.waiting, desk->leader != NULL, &unfinished);
    if (unfinished) {
        desk->leader = request_keeps_order(unfinished) ? unfinished : desk->leader;
        follow_up(desk, unfinished, step);
    }
    return step != STEP_IS_LOCKED_OUT;
}

static bool is_held_back(const struct desk *desk, struct store_request *request) {
    return desk->leader && request_keeps_order(request) && !overtakes(desk, request);
}

static void serve_request(struct desk *desk) {
    struct request_queue *waiting = &desk->store->io.waiting;
    if (is_held_back(desk, waiting->first)) {
        request_queue_push(&desk->held_back, request_queue_pop(waiting));
    } else if (is_read_or_command(waiting->first) ? advance_first(desk, waiting) : serve_batches(desk)) {
        desk->owes_request = false;
    } else {
        wait_for_lock(desk);
    }
}

static bool chunk_is_next(const struct desk *desk) {
    struct store_request *first = desk->store->io.waiting.first;
    int64_t now_ns = os_monotonic_ns();
    if (!has_long_work(desk) || now_ns < desk->resume_ns) {
        return false;
    }
    if (!first) {
        return true;
    }
    return desk->awaits_turn ? !may_overtake(first) : !desk->owes_request && now_ns >= desk->next_chunk_ns;
}

/* ---- The thread ---- */

static void look(struct desk *desk) {
    struct sqlite_store *store = desk->store;
    int64_t now_ns = os_monotonic_ns();
    bool may_be_due = store->works && now_ns >= desk->next_upkeep_ns && !atomic_load(&store->io.is_shutting_down);
    desk->next_look_ns = now_ns + LOOK_PERIOD_NS;
    if (may_be_due) {
        desk->next_upkeep_ns = now_ns + UPKEEP_PERIOD_NS;
    }
    if (transaction_begin_reading(store)) {
        store->wants_upkeep |= may_be_due && upkeep_is_due(store);
        transaction_end_reading(store);
    }
    if (store->database->trouble == TROUBLE_LASTING) {
        io_thread_signal(&store->io, STORE_FATAL_ERROR);
    }
}

static int64_t next_look_ns(const struct desk *desk) {
    const struct sqlite_store *store = desk->store;
    return (store->works || store->watches) && store->database->trouble != TROUBLE_LASTING ? desk->next_look_ns : NEVER;
}

int64_t desk_serve(struct io_thread *io) {
    struct sqlite_store *store = (struct sqlite_store *)io;
    struct desk *desk = &store->desk;
    if (os_monotonic_ns() >= next_look_ns(desk)) {
        look(desk);
    }
    io_thread_collect(io);
    if (chunk_is_next(desk)) {
        serve_chunk(desk);
    } else if (io->waiting.first) {
        serve_request(desk);
    } else {
        lockfile_end_turn(&store->file.lockfile);
        return min_i64(next_look_ns(desk), has_long_work(desk) ? desk->resume_ns : NEVER);
    }
    return SERVE_AGAIN;
}
