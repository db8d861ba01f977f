#include "base/random.h"
#include "base/units.h"
#include "engine/engine.h"
#include "engine/interrupt.h"
#include "engine/runner.h"
#include "engine/worker.h"

/* A job's outcome waits until its spoiled session is closed, so that must not take all of limits.load. */
static const int64_t LAST_WORDS_NS = 500 * MOONQ_MILLISECOND;
static const int64_t CLOSING_NS_PER_BYTE = 20;

void instance_arm(struct worker *worker, int64_t deadline_ns, bool is_task) {
    struct attempt *attempt = &worker->attempt;
    uint64_t serial = stop_state_unpack(atomic_load_explicit(&attempt->word, memory_order_relaxed)).serial + 1;
    atomic_store_explicit(&attempt->deadline_ns, deadline_ns, memory_order_relaxed);
    atomic_store(&attempt->word, stop_state_pack((struct stop_state){serial, PHASE_RUNNING, STOP_NONE, is_task}));
    if (worker->engine->runner) {
        runner_set_alarm(worker->engine, deadline_ns);
    } else {
        watchdog_expect_deadline(&worker->engine->watchdog, deadline_ns);
    }
}

static inline struct stop_state disarm_uncounted(struct worker *worker) {
    struct attempt *attempt = &worker->attempt;
    uint64_t serial = stop_state_unpack(atomic_load_explicit(&attempt->word, memory_order_relaxed)).serial;
    struct stop_state watch =
        stop_state_unpack(atomic_exchange(&attempt->word, stop_state_pack((struct stop_state){.serial = serial})));
    if (worker->engine->runner) {
        runner_set_alarm(worker->engine, NEVER);
    } else if (watch.phase >= PHASE_HOOKED) {
        crew_await_patrol(&worker->engine->crew);
        interrupt_unblock(engine_stop_signal(worker->engine));
        worker->abandoned |= watch.phase == PHASE_ABANDONED;
    }
    return watch;
}

struct stop_state instance_disarm(struct worker *worker) {
    struct stop_state watch = disarm_uncounted(worker);
    if (watch.phase >= PHASE_HOOKED && watch.phase != PHASE_ABANDONED) {
        atomic_fetch_add(&worker->engine->meters.forced_stops, 1);
    }
    return watch;
}

static void begin_chore_of(struct worker *worker, int64_t longest_ns) {
    struct engine *engine = worker->engine;
    int64_t allowed_ns = min_i64(engine->settings->limits.load_ns, longest_ns);
    instance_arm(worker, time_after(clock_now(&engine->clock).monotonic_ns, allowed_ns), false);
}

void instance_begin_chore(struct worker *worker) {
    begin_chore_of(worker, NEVER);
}

moonq_code instance_end_chore(struct worker *worker, const char *chore, moonq_code code, moonq_error *error) {
    const struct limits *limits = &worker->engine->settings->limits;
    const char *subject = atomic_load(&worker->attempt.subject);
    struct stop_state watch = instance_disarm(worker);
    atomic_store(&worker->attempt.subject, NULL);
    if (watch.reason == STOP_NONE) {
        return code;
    }
    if (watch.reason == STOP_MEMORY) {
        error_describe(error, MOONQ_INVALID, "%s needs more than limits.memory (%s)", chore,
                       size_format((uint64_t)limits->memory).text);
    } else if (worker->speaks_last_words) {
        error_describe(error, MOONQ_INVALID, "%s did not end within %s of a forced stop", chore,
                       duration_format(min_i64(limits->load_ns, LAST_WORDS_NS)).text);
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
static moonq_code load_scripts(struct worker *worker, struct instance *instance, moonq_error *error) {
    instance_begin_chore(worker);
    moonq_code code = instance->executor->load(instance, error);
    bool has_timed_out = attempt_remaining_ns(&worker->attempt) == 0;
    code = instance_end_chore(worker, "loading", code, error);
    if (has_timed_out || atomic_load(&worker->generation->has_met_shortage)) {
        code = mark_as_transient(worker, code, error);
    }
    return code ? code : generation_check(worker->generation, instance, &worker->engine->catalog, error);
}

/* It comes after on_start, which may write a module. It is watched because a file system can hang, but it cannot fail:
 * what it leaves out is read when it is required. */
static void copy_modules(struct worker *worker) {
    if (!worker->engine->runner && !atomic_exchange(&worker->generation->has_begun_copying, true)) {
        instance_begin_chore(worker);
        atomic_store(&worker->attempt.subject, "the modules");
        generation_copy_modules(worker->generation, &worker->engine->watch_list, &worker->attempt);
        disarm_uncounted(worker);
        atomic_store(&worker->attempt.subject, NULL);
    }
}

static moonq_code prepare_instance(struct worker *worker, struct instance *instance, moonq_error *error) {
    moonq_code code = load_scripts(worker, instance, error);
    if (code || worker->loads_only) {
        return code;
    }
    instance_begin_chore(worker);
    code = instance_end_chore(worker, "on_start", instance->executor->start(instance, error), error);
    instance->started = !code;
    if (code) {
        return mark_as_transient(worker, code, error);
    }
    copy_modules(worker);
    return worker->abandoned ? error_set(error, MOONQ_UNAVAILABLE, "the modules could not be read in time") : MOONQ_OK;
}

static void run_or_warn(struct worker *worker, struct instance *instance, const char *chore,
                        moonq_code (*method)(struct instance *, moonq_error *)) {
    moonq_error error;
    begin_chore_of(worker, worker->speaks_last_words ? LAST_WORDS_NS : NEVER);
    if (instance_end_chore(worker, chore, method(instance, &error), &error)) {
        log_format(&worker->engine->log, MOONQ_LOG_WARN, "%s", error.message);
    }
}

static void run_on_stop(struct worker *worker, struct instance *instance) {
    worker->speaks_last_words = instance->poisoned;
    run_or_warn(worker, instance, "on_stop", instance->executor->stop);
    worker->speaks_last_words = false;
}

static void close_instance(struct worker *worker, enum isolation isolation) {
    struct instance *instance = worker->instances[isolation];
    if (!instance) {
        return;
    }
    /* A thread that was given up may be here long after the host has freed what on_stop would use. */
    if (instance->started && !worker->abandoned) {
        run_on_stop(worker, instance);
    }
    bool poisoned = instance->poisoned;
    if (worker->interruptible == instance) {
        worker->interruptible = NULL;
    }
    worker->instances[isolation] = NULL;
    worker->equipped = false;
    /* Finalizers are out of the hook's reach, so only giving up the thread can end one that loops. */
    begin_chore_of(worker, poisoned ? (int64_t)instance->size * CLOSING_NS_PER_BYTE : NEVER);
    instance->executor->close(instance);
    /* A close that was merely slow has been signalled, but nothing was stopped. */
    disarm_uncounted(worker);
    if (poisoned && !worker->engine->runner) {
        platform_trim_stack();
    }
}

static moonq_code open_instance(struct worker *worker, enum isolation isolation, moonq_error *error) {
    struct engine *engine = worker->engine;
    const struct executor *executor = engine->parts->executors[isolation];
    struct instance_setup setup = {
        .settings = worker->generation->settings,
        .generation = worker->generation,
        .catalog = &engine->catalog,
        .watch_list = &engine->watch_list,
        .attempt = &worker->attempt,
        .ops = &ENGINE_OPS,
        .read_options = engine->parts->read_options,
        .seed = (uint32_t)random_next(&worker->random),
    };
    struct instance *instance;
    moonq_code code = executor->open(&setup, &instance, error);
    if (code) {
        return code;
    }
    instance->executor = executor;
    worker->instances[isolation] = instance;
    if (executor->interrupt) {
        worker->interruptible = instance;
    }
    code = prepare_instance(worker, instance, error);
    if (code) {
        close_instance(worker, isolation);
    }
    return code;
}

/* To learn the tasks' names, one session is enough. No script runs in this process unless a queue asks for that. */
static bool needs_instance(const struct worker *worker, enum isolation isolation) {
    const struct settings *settings = worker->generation->settings;
    if (!worker->loads_only) {
        return settings_serves_isolation(settings, isolation);
    }
    bool loads_here = settings->scripts.count == 0 || settings_serves_isolation(settings, ISOLATION_THREAD);
    return isolation == (loads_here ? ISOLATION_THREAD : ISOLATION_PROCESS);
}

moonq_code instances_open(struct worker *worker, moonq_error *error) {
    moonq_code code = MOONQ_OK;
    for (enum isolation isolation = 0; isolation < ISOLATION_COUNT && !code; isolation++) {
        if (!worker->instances[isolation] && needs_instance(worker, isolation)) {
            code = open_instance(worker, isolation, error);
        }
    }
    worker->equipped = !code;
    return code;
}

void instances_close(struct worker *worker) {
    for (enum isolation isolation = 0; isolation < ISOLATION_COUNT; isolation++) {
        close_instance(worker, isolation);
    }
}

void instance_clean_up(struct worker *worker, enum isolation isolation) {
    struct instance *instance = worker->instances[isolation];
    if (!instance->poisoned) {
        run_or_warn(worker, instance, "collecting garbage", instance->executor->collect_garbage);
    }
    if (instance->poisoned) {
        close_instance(worker, isolation);
    }
}

bool instance_wants_retry(struct worker *worker, struct instance *instance) {
    struct engine *engine = worker->engine;
    const moonq_job *job = worker->claim->job;
    const struct task *task = job->task;
    /* The outcome would be taken from this thread if it were given up. */
    struct job_result *failure = worker->outcome.result ? job_result_copy(worker->outcome.result) : NULL;
    if (!failure) {
        return true;
    }
    uint32_t attempt = job->attempts;
    bool wanted = true;
    moonq_error error;
    instance_begin_chore(worker);
    moonq_code code = instance->executor->wants_retry(instance, task, failure, attempt, &wanted, &error);
    code = instance_end_chore(worker, "retry_if", code, &error);
    job_result_free(failure);
    if (code) {
        log_format(&engine->log, MOONQ_LOG_WARN, "task %s is retried, because its retry_if gave no answer: %s",
                   task->name, error.message);
    }
    return code || wanted;
}
