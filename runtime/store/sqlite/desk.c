/* The store's thread. It serves requests in their order, and shares its time evenly between them and the chunks of long
 * work. In between it looks for what other processes have done. */
#include "store/sqlite/state.h"

#include <stdlib.h>

static const int64_t LOOK_PERIOD_NS = 10 * MOONQ_MILLISECOND;
static const int64_t UPKEEP_PERIOD_NS = 250 * MOONQ_MILLISECOND;
/* How long a question waits for the writes before it, while the file is locked. */
static const int64_t OVERTAKING_AFTER_NS = 200 * MOONQ_MILLISECOND;
/* Neither a lock of another program's nor the long work of another process gives a sign when it ends. */
static const int64_t BUSY_PAUSE_NS = 2 * MOONQ_MILLISECOND;

struct desk {
    struct tray tray;
    struct sqlite_store *store;
    pthread_t thread;
    struct event wakeup;
    int64_t next_look_ns;
    int64_t next_upkeep_ns;
    int64_t next_sweep_ns;

    struct line ongoing;         /* the requests that have begun and need more transactions */
    struct store_errand *leader; /* NULL, or the one of them whose puts later requests must not overtake */
    struct line held_back;       /* those later requests */

    bool upkeep_is_next;    /* rather than an ongoing request */
    bool awaits_turn;       /* for a chunk, which is then not to lose it to a request that came later */
    bool owes_request;      /* none has been served since the last chunk */
    int64_t next_chunk_ns;  /* until then, requests come first */
    int64_t resume_ns;      /* until then, there is no chunk at all */
    int64_t seen_chunks;    /* the file's count of them */
    int64_t seen_chunks_ns; /* when that last moved */
};

static void ring(struct tray *tray) {
    event_set(&((struct desk *)tray)->wakeup);
}

static void push_front(struct line *line, struct line *others) {
    line_join(others, line);
    *line = *others;
    *others = (struct line){0};
}

static void push_one_front(struct line *line, struct store_errand *errand) {
    struct line one = {0};
    line_push(&one, errand);
    push_front(line, &one);
}

/* Only its address is used, because it may have been freed. */
static void note_end(struct desk *desk, const struct store_errand *errand) {
    if (errand == desk->leader) {
        desk->leader = NULL;
        push_front(&desk->tray.waiting, &desk->held_back);
    }
}

/* ---- Timeouts ---- */

static bool has_timed_out(const struct desk *desk, const struct store_errand *errand, int64_t progressed_ns) {
    int64_t since_ns = max_i64(tray_waits_since_ns(&desk->tray, errand), progressed_ns);
    return time_after(since_ns, desk->store->setup.settings->store.timeout_ns) <= os_monotonic_ns();
}

/* Looking needs no lock. A count is for a drain, though, which must not miss the jobs that wait ahead of it. */
static bool may_overtake(struct store_errand *errand) {
    return errand->is_query && !query_writes(query_of(errand)) && query_of(errand)->action != STORE_COUNT_UNFINISHED;
}

static bool overtakes(const struct desk *desk, struct store_errand *errand) {
    int64_t locked_since_ns = max_i64(errand->arrived_ns, desk->store->advanced_ns);
    return may_overtake(errand) && os_monotonic_ns() - locked_since_ns >= OVERTAKING_AFTER_NS;
}

/* Fails the requests that have timed out, and moves the questions that have waited long enough to `overtaking`. */
static void sweep_line(struct desk *desk, struct line *line, struct line *overtaking) {
    struct line all = {0};
    line_join(&all, line);
    while (all.first) {
        struct store_errand *errand = line_pop(&all);
        if (overtaking && may_overtake(errand)) {
            line_push(overtakes(desk, errand) ? overtaking : line, errand);
        } else if (has_timed_out(desk, errand, desk->store->advanced_ns)) {
            request_fail(desk->store, errand);
            note_end(desk, errand);
        } else {
            line_push(line, errand);
        }
    }
}

/* Any commit of another process counts as progress, since turns are given in order. */
static void sweep(struct desk *desk) {
    struct sqlite_store *store = desk->store;
    if (transaction_begin_reading(store)) {
        transaction_end_reading(store);
    }
    struct line questions = {0};
    bool can_read = !store->database->trouble;
    database_check(store->database, SQLITE_BUSY);
    sweep_line(desk, &desk->ongoing, NULL);
    sweep_line(desk, &desk->held_back, can_read ? &questions : NULL);
    sweep_line(desk, &desk->tray.waiting, can_read ? &questions : NULL);
    push_front(&desk->tray.waiting, &questions);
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
static bool wait_for_other_work(struct desk *desk, struct store_errand *errand) {
    struct sqlite_store *store = desk->store;
    store->wants_upkeep = true;
    if (store->books.chunks != desk->seen_chunks) {
        desk->seen_chunks = store->books.chunks;
        desk->seen_chunks_ns = os_monotonic_ns();
        return true;
    }
    desk->resume_ns = os_monotonic_ns() + BUSY_PAUSE_NS;
    if (!has_timed_out(desk, errand, desk->seen_chunks_ns)) {
        return true;
    }
    database_fail(store->database, TROUBLE_PASSING, MOONQ_UNAVAILABLE,
                  "has jobs that a process is in the middle of changing, and that process does not go on");
    request_fail(store, errand);
    return false;
}

/* For a request that is in no line. */
static void follow_up(struct desk *desk, struct store_errand *errand, enum step step) {
    if (step == STEP_CONTINUES) {
        errand->arrived_ns = os_monotonic_ns();
    }
    if (step == STEP_FINISHED || (step == STEP_WAITS && !wait_for_other_work(desk, errand))) {
        note_end(desk, errand);
    } else {
        line_push(&desk->ongoing, errand);
    }
}

/* Returns false if it was locked out. */
static bool advance_first(struct desk *desk, struct line *line) {
    struct store_errand *errand = line_pop(line);
    enum step step = request_advance(desk->store, errand);
    if (step == STEP_IS_LOCKED_OUT && line != &desk->ongoing) {
        push_one_front(line, errand);
    } else {
        follow_up(desk, errand, step);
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
    struct store_errand *unfinished = NULL;
    enum step step = requests_serve_batches(desk->store, &desk->tray.waiting, desk->leader != NULL, &unfinished);
    if (unfinished) {
        desk->leader = request_keeps_order(unfinished) ? unfinished : desk->leader;
        follow_up(desk, unfinished, step);
    }
    return step != STEP_IS_LOCKED_OUT;
}

static bool is_held_back(const struct desk *desk, struct store_errand *errand) {
    return desk->leader && request_keeps_order(errand) && !overtakes(desk, errand);
}

static void serve_request(struct desk *desk) {
    struct line *waiting = &desk->tray.waiting;
    if (is_held_back(desk, waiting->first)) {
        line_push(&desk->held_back, line_pop(waiting));
    } else if (waiting->first->is_query ? advance_first(desk, waiting) : serve_batches(desk)) {
        desk->owes_request = false;
    } else {
        wait_for_lock(desk);
    }
}

static bool chunk_is_next(const struct desk *desk) {
    struct store_errand *first = desk->tray.waiting.first;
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
    bool may_be_due = store->works && now_ns >= desk->next_upkeep_ns && !atomic_load(&store->winding_down);
    desk->next_look_ns = now_ns + LOOK_PERIOD_NS;
    if (may_be_due) {
        desk->next_upkeep_ns = now_ns + UPKEEP_PERIOD_NS;
    }
    if (transaction_begin_reading(store)) {
        store->wants_upkeep |= may_be_due && upkeep_is_due(store);
        transaction_end_reading(store);
    }
    if (store->database->trouble == TROUBLE_LASTING) {
        signal_listener(store, STORE_RUINED);
    }
}

static int64_t next_look_ns(const struct desk *desk) {
    const struct sqlite_store *store = desk->store;
    return (store->works || store->watches) && store->database->trouble != TROUBLE_LASTING ? desk->next_look_ns : NEVER;
}

static void *serve(void *argument) {
    struct desk *desk = argument;
    platform_name_thread("moonq-sqlite");
    while (tray_collect(&desk->tray) || desk->ongoing.first) {
        if (chunk_is_next(desk)) {
            serve_chunk(desk);
        } else if (desk->tray.waiting.first) {
            serve_request(desk);
        } else {
            lockfile_end_turn(&desk->store->file.lockfile);
            event_wait(&desk->wakeup, min_i64(next_look_ns(desk), has_long_work(desk) ? desk->resume_ns : NEVER));
        }
        if (os_monotonic_ns() >= next_look_ns(desk)) {
            look(desk);
        }
    }
    return NULL;
}

moonq_code desk_open(struct sqlite_store *store, moonq_error *error) {
    struct desk *desk = malloc(sizeof *desk);
    if (!desk) {
        return error_no_memory(error);
    }
    *desk = (struct desk){{ring, .sealed_ns = NEVER}, store};
    int failure = platform_start_masked_thread(&desk->thread, serve, desk);
    if (failure) {
        free(desk);
        return error_system(error, "start the store's thread", failure);
    }
    store->tray = &desk->tray;
    return MOONQ_OK;
}

void desk_close(struct sqlite_store *store) {
    struct desk *desk = (struct desk *)store->tray;
    if (!desk) {
        return;
    }
    tray_close(&desk->tray);
    pthread_join(desk->thread, NULL);
    free(desk);
}
