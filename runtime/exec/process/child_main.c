#include "exec/process/child_main.h"

#include "engine/interrupt.h"
#include "exec/process/rpc_client.h"
#include "os/processes.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* The hook gets the first chance, because it leaves the better traceback. */
enum { SIGNALS_BEFORE_JUMPING = 8, STATUS_MISUSED = 2 };

struct servant {
    struct relay relay;
    const struct executor *executor;
    struct instance_setup setup;
    struct catalog catalog;
    struct instance *volatile instance;
    pid_t parent;
    int64_t page_faults;           /* at the last reply */
    volatile sig_atomic_t signals; /* since the order came */
};

static _Thread_local struct servant *adopted __attribute__((tls_model("initial-exec")));

/* A signal that is meant for one order comes before the next order does. */
static IN_SIGNAL_HANDLER void handle_stop(int signal_number, siginfo_t *information, void *context) {
    (void)signal_number;
    struct servant *servant = adopted;
    if (servant && servant->instance && information->si_code == SI_TKILL && information->si_pid == servant->parent) {
        servant->signals++;
        servant->executor->interrupt(servant->instance, platform_program_counter(context),
                                     servant->signals > SIGNALS_BEFORE_JUMPING);
    }
}

static struct channel *begin_reply(struct servant *servant) {
    static const struct instance ABSENT;
    const struct instance *instance = servant->instance ? servant->instance : &ABSENT;
    struct channel *reply = &servant->relay.channel;
    channel_begin(reply, DONE);
    channel_put_number(reply, instance->poisoned);
    channel_put_number(reply, instance->needs_gc);
    channel_put_number(reply, (int64_t)instance->size);
    int64_t page_faults = process_own_page_faults();
    channel_put_number(reply, page_faults != servant->page_faults);
    servant->page_faults = page_faults;
    return reply;
}

/* The parent's own may be an earlier release's, or one that a task chose. It serves if this one has gone. */
static void enter_working_folder(const struct settings *settings) {
    int result = chdir(settings->working_folder);
    (void)result;
}

static moonq_code open_instance(struct servant *servant, struct message *order, moonq_error *error) {
    struct instance_setup *setup = &servant->setup;
    struct settings *settings = settings_new();
    setup->seed = (uint32_t)message_number(order);
    setup->settings = settings;
    struct slice paths = message_bytes(order);
    struct buffer recalled_modules = {0};
    buffer_append(&recalled_modules, paths.data, paths.size);
    moonq_code code = settings && !recalled_modules.failed && protocol_take_settings(order, settings)
                          ? catalog_open(&servant->catalog, settings, error)
                          : error_no_memory(error);
    if (code) {
        buffer_free(&recalled_modules);
        settings_free(settings);
        return code;
    }
    channel_shrink(&servant->relay.channel);
    enter_working_folder(settings);
    struct instance *instance = NULL;
    code = generation_new(settings, &servant->catalog, &setup->generation, error);
    if (code) {
        buffer_free(&recalled_modules);
        return code;
    }
    setup->generation->recalled_modules = recalled_modules;
    code = servant->executor->open(setup, &instance, error);
    servant->instance = instance;
    return code;
}

static void load(struct servant *servant, struct message *order) {
    moonq_error error;
    moonq_code code = open_instance(servant, order, &error);
    code = code ? code : servant->executor->load(servant->instance, &error);
    struct channel *reply = begin_reply(servant);
    channel_put_status(reply, code, &error);
    for (const struct task *task = NULL; !code && (task = catalog_next(&servant->catalog, task));) {
        if (instance_support(servant->instance, task) != TASK_ABSENT) {
            channel_put_text(reply, task->name);
            channel_put_number(reply, instance_support(servant->instance, task));
        }
    }
}

/* NULL without memory. */
static struct task *take_task(struct servant *servant, struct message *order) {
    struct task *task = NULL;
    catalog_intern(&servant->catalog, message_bytes(order), &task, NULL);
    return task;
}

/* NULL without memory. */
static moonq_job *take_job(struct servant *servant, struct message *order) {
    struct job_id id = protocol_take_id(order);
    struct job_options options = {.policy = POLICY_UNSET, .scheduled_ns = message_number(order)};
    const struct task *task = take_task(servant, order);
    const struct queue *queue = catalog_intern_queue(&servant->catalog, message_text(order));
    struct job_parts parts = {.options = &options, .tag = message_bytes(order)};
    parts.payload = message_bytes(order);
    moonq_job *job = task && queue ? job_new(NULL, &parts) : NULL;
    if (job) {
        job->entry.id = id;
        job->task = task;
        job->queue = queue;
    }
    channel_shrink(&servant->relay.channel);
    return job;
}

static void run(struct servant *servant, struct message *order) {
    struct attempt *attempt = &servant->relay.attempt;
    attempt->number = (uint32_t)message_number(order);
    attempt->job = take_job(servant, order);
    servant->relay.notice_expiry_ns = 0;
    struct outcome outcome = attempt->job ? outcome_of(ATTEMPT_SUCCEEDED) : outcome_failure(MOONQ_KIND_MEMORY, NULL);
    if (attempt->job) {
        servant->executor->run(servant->instance, &outcome);
    }
    job_release(attempt->job);
    attempt->job = NULL;
    attempt->shared_releases++;
    protocol_put_outcome(begin_reply(servant), &outcome);
    job_result_free(outcome.report);
}

static void ask_retry_if(struct servant *servant, struct message *order) {
    const struct task *task = take_task(servant, order);
    uint32_t attempt = (uint32_t)message_number(order);
    struct job_result *failure = protocol_take_report(order);
    bool wanted = true;
    moonq_error error;
    moonq_code code = task && failure
                          ? servant->executor->wants_retry(servant->instance, task, failure, attempt, &wanted, &error)
                          : error_no_memory(&error);
    job_result_free(failure);
    channel_put_status(begin_reply(servant), code, &error);
    if (!code) {
        channel_put_number(&servant->relay.channel, wanted);
    }
}

static void do_chore(struct servant *servant, moonq_code (*chore)(struct instance *instance, moonq_error *error)) {
    moonq_error error;
    moonq_code code = chore(servant->instance, &error);
    channel_put_status(begin_reply(servant), code, &error);
}

/* Leaves the reply ready to be sent. Returns false if the order was the last. */
static bool obey(struct servant *servant, struct message *order) {
    switch (order->type) {
    case ORDER_LOAD:
        load(servant, order);
        return true;
    case ORDER_START:
        do_chore(servant, servant->executor->start);
        return true;
    case ORDER_RUN:
        run(servant, order);
        return true;
    case ORDER_TIDY:
        do_chore(servant, servant->executor->collect_garbage);
        return true;
    case ORDER_WANTS_RETRY:
        ask_retry_if(servant, order);
        return true;
    case ORDER_STOP:
        do_chore(servant, servant->executor->stop);
        return true;
    default:
        return false;
    }
}

/* The socket stays open, so that the parent waits for the process's own end. */
static void close_all(struct servant *servant) {
    struct instance *instance = servant->instance;
    servant->instance = NULL;
    if (instance) {
        servant->executor->close(instance);
    }
    generation_release(servant->setup.generation);
    catalog_close(&servant->catalog);
    relay_close(&servant->relay);
    servant->relay.channel.descriptor = -1;
    channel_close(&servant->relay.channel);
}

static void *serve(void *argument) {
    struct servant *servant = argument;
    struct channel *channel = &servant->relay.channel;
    adopted = servant;
    channel_begin(channel, GREETING);
    channel_put_text(channel, MOONQ_VERSION);
    channel_put_number(channel, platform_thread_id());
    struct message order;
    do {
        /* What a task has written must not die with a later one. */
        fflush(stdout);
        relay_send(&servant->relay);
        order = relay_receive(&servant->relay);
        servant->signals = 0;
    } while (obey(servant, &order));
    close_all(servant);
    adopted = NULL;
    return NULL;
}

static bool take_descriptors(void) {
    int type;
    return getsockopt(CHILD_CHANNEL, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type}) == 0 &&
           fcntl(CHILD_CHANNEL, F_SETFD, FD_CLOEXEC) == 0 && fcntl(CHILD_WAKEUP, F_SETFD, FD_CLOEXEC) == 0;
}

static void do_nothing(int signal_number) {
    (void)signal_number;
}

/* A service manager may send these to every process, and the parent answers for all. A handler, unlike SIG_IGN, is not
 * passed on to programs. */
static void leave_shutdown_to_parent(void) {
    static const int SIGNALS[] = {SIGHUP, SIGINT, SIGTERM};
    for (size_t i = 0; i < sizeof SIGNALS / sizeof *SIGNALS; i++) {
        sigaction(SIGNALS[i], &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESTART}, NULL);
    }
}

int child_main(const struct executor *executor, options_reader read_options) {
    if (!take_descriptors()) {
        fputs("moonq: " MOONQ_CHILD_ARGUMENT " is only for the children of isolation: process\n", stderr);
        return STATUS_MISUSED;
    }
    /* If the parent has died already, the first order never comes. */
    process_die_with_parent();
    leave_shutdown_to_parent();
    platform_name_thread("moonq-child");
    struct servant servant = {.relay.channel = {CHILD_CHANNEL, PTRDIFF_MAX}, .executor = executor, .parent = getppid()};
    servant.setup = (struct instance_setup){
        .catalog = &servant.catalog,
        .attempt = &servant.relay.attempt,
        .ops = &RELAY_OPS,
        .read_options = read_options,
        .owns_process = true,
    };
    pthread_t thread;
    int failure = interrupt_set_handler(CHILD_STOP_SIGNAL, handle_stop);
    failure = failure ? failure : platform_start_thread(&thread, executor->stack_size, serve, &servant);
    if (failure) {
        fprintf(stderr, "moonq: a child process cannot start its thread: %s\n", strerrordesc_np(failure));
        return CHILD_STATUS_OF_SHORTAGE;
    }
    pthread_join(thread, NULL);
    return EXIT_SUCCESS;
}
