#include "base/random.h"
#include "base/units.h"
#include "engine/engine.h"
#include "engine/interrupt.h"
#include "engine/runner.h"
#include "engine/worker.h"

/* A job's outcome waits until its spoiled session is closed, so that must not take all of limits.load. */
static const int64_t LAST_WORDS_NS = 500 * MOONQ_MILLISECOND;
static const int64_t CLOSING_NS_PER_BYTE = 20;

void session_arm(struct worker *worker, int64_t deadline_ns, bool is_task) {
    struct attempt *attempt = &worker->attempt;
    uint64_t serial = watch_unpack(atomic_load_explicit(&attempt->word, memory_order_relaxed)).serial + 1;
    atomic_store_explicit(&attempt->deadline_ns, deadline_ns, memory_order_relaxed);
    atomic_store(&attempt->word, watch_pack((struct watch){serial, PHASE_RUNNING, STOP_NONE, is_task}));
    if (worker->engine->runner) {
        runner_set_alarm(worker->engine, deadline_ns);
    } else {
        watchdog_expect_deadline(&worker->engine->watchdog, deadline_ns);
    }
}

static inline struct watch disarm_uncounted(struct worker *worker) {
    struct attempt *attempt = &worker->attempt;
    uint64_t serial = watch_unpack(atomic_load_explicit(&attempt->word, memory_order_relaxed)).serial;
    struct watch watch = watch_unpack(atomic_exchange(&attempt->word, watch_pack((struct watch){.serial = serial})));
    if (worker->engine->runner) {
        runner_set_alarm(worker->engine, NEVER);
    } else if (watch.phase >= PHASE_HOOKED) {
        crew_await_patrol(&worker->engine->crew);
        interrupt_unblock(engine_stop_signal(worker->engine));
        worker->abandoned |= watch.phase == PHASE_ABANDONED;
    }
    return watch;
}

struct watch session_disarm(struct worker *worker) {
    struct watch watch = disarm_uncounted(worker);
    if (watch.phase >= PHASE_HOOKED && watch.phase != PHASE_ABANDONED) {
        atomic_fetch_add(&worker->engine->meters.forced_stops, 1);
    }
    return watch;
}

static void begin_chore_of(struct worker *worker, int64_t longest_ns) {
    struct engine *engine = worker->engine;
    int64_t allowed_ns = time_earlier(engine->settings->limits.load_ns, longest_ns);
    session_arm(worker, time_after(clock_now(&engine->clock).steady_ns, allowed_ns), false);
}

void session_begin_chore(struct worker *worker) {
    begin_chore_of(worker, NEVER);
}

moonq_code session_end_chore(struct worker *worker, const char *chore, moonq_code code, moonq_error *error) {
    const struct limits *limits = &worker->engine->settings->limits;
    const char *subject = atomic_load(&worker->attempt.subject);
    struct watch watch = session_disarm(worker);
    atomic_store(&worker->attempt.subject, NULL);
    if (watch.reason == STOP_NONE) {
        return code;
    }
    if (watch.reason == STOP_MEMORY) {
        error_describe(error, MOONQ_INVALID, "%s needs more than limits.memory (%s)", chore,
                       size_format((uint64_t)limits->memory).text);
    } else if (worker->speaks_last_words) {
        error_describe(error, MOONQ_INVALID, "%s did not end within %s of a forced stop", chore,
                       duration_format(time_earlier(limits->load_ns, LAST_WORDS_NS)).text);
    } else {
        error_describe(error, MOONQ_INVALID, "%s did not end within limits.load (%s)", chore,
                       duration_format(limits->load_ns).text);
    }
    if (subject) {
        error_prefix(error, "%s: ", subject);
    }
    return MOONQ_INVALID;
}

/* While a runtime with workers opens, the code tells its supervisor whether starting it again can help. */
static moonq_code mark_as_transient(const struct worker *worker, moonq_code code, moonq_error *error) {
    bool is_opening = worker->role == ROLE_SERVING && !worker->engine->runner;
    if (code == MOONQ_INVALID && is_opening) {
        error->code = MOONQ_UNAVAILABLE;
        return MOONQ_UNAVAILABLE;
    }
    return code;
}

/* A load that times out may only have had a busy machine. */
static moonq_code load_scripts(struct worker *worker, struct session *session, moonq_error *error) {
    session_begin_chore(worker);
    moonq_code code = session->executor->load(session, error);
    bool has_timed_out = attempt_remaining_ns(&worker->attempt) == 0;
    code = session_end_chore(worker, "loading", code, error);
    if (has_timed_out || atomic_load(&worker->edition->has_met_shortage)) {
        code = mark_as_transient(worker, code, error);
    }
    return code ? code : edition_check(worker->edition, session, &worker->engine->catalog, error);
}

/* It comes after on_start, which may write a module. It is watched because a file system can hang, but it cannot fail:
 * what it leaves out is read when it is required. */
static void copy_modules(struct worker *worker) {
    if (!worker->engine->runner && !atomic_exchange(&worker->edition->has_begun_copying, true)) {
        session_begin_chore(worker);
        atomic_store(&worker->attempt.subject, "the modules");
        edition_copy_modules(worker->edition, &worker->engine->footprint, &worker->attempt);
        disarm_uncounted(worker);
        atomic_store(&worker->attempt.subject, NULL);
    }
}

static moonq_code prepare_session(struct worker *worker, struct session *session, moonq_error *error) {
    moonq_code code = load_scripts(worker, session, error);
    if (code || worker->loads_only) {
        return code;
    }
    session_begin_chore(worker);
    code = session_end_chore(worker, "on_start", session->executor->start(session, error), error);
    session->started = !code;
    if (code) {
        return mark_as_transient(worker, code, error);
    }
    copy_modules(worker);
    return worker->abandoned ? error_set(error, MOONQ_UNAVAILABLE, "the modules could not be read in time") : MOONQ_OK;
}

static void run_or_warn(struct worker *worker, struct session *session, const char *chore,
                        moonq_code (*method)(struct session *, moonq_error *)) {
    moonq_error error;
    begin_chore_of(worker, worker->speaks_last_words ? LAST_WORDS_NS : NEVER);
    if (session_end_chore(worker, chore, method(session, &error), &error)) {
        log_format(&worker->engine->log, MOONQ_LOG_WARN, "%s", error.message);
    }
}

static void run_on_stop(struct worker *worker, struct session *session) {
    worker->speaks_last_words = session->spoiled;
    run_or_warn(worker, session, "on_stop", session->executor->stop);
    worker->speaks_last_words = false;
}

static void close_session(struct worker *worker, enum isolation isolation) {
    struct session *session = worker->sessions[isolation];
    if (!session) {
        return;
    }
    /* A thread that was given up may be here long after the host has freed what on_stop would use. */
    if (session->started && !worker->abandoned) {
        run_on_stop(worker, session);
    }
    bool spoiled = session->spoiled;
    if (worker->interruptible == session) {
        worker->interruptible = NULL;
    }
    worker->sessions[isolation] = NULL;
    worker->equipped = false;
    /* Finalizers are out of the hook's reach, so only giving up the thread can end one that loops. */
    begin_chore_of(worker, spoiled ? (int64_t)session->size * CLOSING_NS_PER_BYTE : NEVER);
    session->executor->close(session);
    /* A close that was merely slow has been signalled, but nothing was stopped. */
    disarm_uncounted(worker);
    if (spoiled && !worker->engine->runner) {
        platform_trim_stack();
    }
}

static moonq_code open_session(struct worker *worker, enum isolation isolation, moonq_error *error) {
    struct engine *engine = worker->engine;
    const struct executor *executor = engine->parts->executors[isolation];
    struct session_setup setup = {
        .settings = worker->edition->settings,
        .edition = worker->edition,
        .catalog = &engine->catalog,
        .footprint = &engine->footprint,
        .attempt = &worker->attempt,
        .services = &ENGINE_SERVICES,
        .read_options = engine->parts->read_options,
        .seed = (uint32_t)random_next(&worker->random),
    };
    struct session *session;
    moonq_code code = executor->open(&setup, &session, error);
    if (code) {
        return code;
    }
    session->executor = executor;
    worker->sessions[isolation] = session;
    if (executor->interrupt) {
        worker->interruptible = session;
    }
    code = prepare_session(worker, session, error);
    if (code) {
        close_session(worker, isolation);
    }
    return code;
}

/* To learn the tasks' names, one session is enough. No script runs in this process unless a queue asks for that. */
static bool needs_session(const struct worker *worker, enum isolation isolation) {
    const struct settings *settings = worker->edition->settings;
    if (!worker->loads_only) {
        return settings_serve(settings, isolation);
    }
    bool loads_here = settings->scripts.count == 0 || settings_serve(settings, ISOLATION_THREAD);
    return isolation == (loads_here ? ISOLATION_THREAD : ISOLATION_PROCESS);
}

moonq_code sessions_open(struct worker *worker, moonq_error *error) {
    moonq_code code = MOONQ_OK;
    for (enum isolation isolation = 0; isolation < ISOLATION_COUNT && !code; isolation++) {
        if (!worker->sessions[isolation] && needs_session(worker, isolation)) {
            code = open_session(worker, isolation, error);
        }
    }
    worker->equipped = !code;
    return code;
}

void sessions_close(struct worker *worker) {
    for (enum isolation isolation = 0; isolation < ISOLATION_COUNT; isolation++) {
        close_session(worker, isolation);
    }
}

void session_clean_up(struct worker *worker, enum isolation isolation) {
    struct session *session = worker->sessions[isolation];
    if (!session->spoiled) {
        run_or_warn(worker, session, "collecting garbage", session->executor->tidy);
    }
    if (session->spoiled) {
        close_session(worker, isolation);
    }
}

bool session_wants_retry(struct worker *worker, struct session *session) {
    struct engine *engine = worker->engine;
    const moonq_job *job = worker->claim->job;
    const struct task *task = job->task;
    /* The outcome would be taken from this thread if it were given up. */
    struct report *failure = worker->outcome.report ? report_copy(worker->outcome.report) : NULL;
    if (!failure) {
        return true;
    }
    uint32_t attempt = job->attempts;
    bool wanted = true;
    moonq_error error;
    session_begin_chore(worker);
    moonq_code code = session->executor->wants_retry(session, task, failure, attempt, &wanted, &error);
    code = session_end_chore(worker, "retry_if", code, &error);
    report_free(failure);
    if (code) {
        log_format(&engine->log, MOONQ_LOG_WARN, "task %s is retried, because its retry_if gave no answer: %s",
                   task->name, error.message);
    }
    return code || wanted;
}
