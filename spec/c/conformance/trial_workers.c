/* The moves of workers, and of time. */
#include "trial.h"

enum finale { FINALE_DONE, FINALE_FAILED, FINALE_RETRY, FINALE_RETURN };

/* One exchange, as it is put together. */
struct trip {
    struct store_ack acks[WORKERS_A_PROCESS];
    bool is_refused[WORKERS_A_PROCESS]; /* as the model expects */
    size_t ack_count;
    struct store_claim *claims[WORKERS_A_PROCESS];
    size_t claims_wanted;
};

static struct store_ack settle_for(struct trial_worker *worker, enum finale finale, int64_t due_ns) {
    struct store_ack settle = {&worker->claim, {MOONQ_STATE_SCHEDULED, due_ns}};
    char result = (char)worker->number;
    if (finale == FINALE_DONE) {
        settle.decision = (struct decision){MOONQ_STATE_DONE};
        settle.result = job_result_success((struct slice){&result, 1});
    } else if (finale == FINALE_RETURN) {
        settle.decision.refunds_attempt = true;
        settle.decision.is_return = true;
    } else {
        settle.decision.state = finale == FINALE_FAILED ? MOONQ_STATE_FAILED : MOONQ_STATE_SCHEDULED;
        settle.decision.is_retry = finale == FINALE_RETRY;
        settle.result = job_result_format(MOONQ_KIND_ERROR, NULL, "it went wrong");
    }
    return settle;
}

static void add_settle(struct trial *trial, struct trip *trip, struct trial_worker *worker, enum finale finale) {
    static const char *const NAMES[] = {"done", "failed", "to be retried", "returned"};
    static const enum phase PHASES[] = {PHASE_DONE, PHASE_FAILED, PHASE_WAITING, PHASE_WAITING};
    int64_t wait_ns = finale == FINALE_RETRY && !one_in(trial, 3) ? draw_duration_ns(trial, 10) : 0;
    int64_t due_ns = trial->model.now_ns + wait_ns;
    check_note("  job %d is %s, with a wait of %d ms%s\n", worker->number, NAMES[finale],
               (int)(wait_ns / MOONQ_MILLISECOND), worker->is_lost ? ", on a lost lease" : "");
    trip->is_refused[trip->ack_count] = worker->is_lost;
    trip->acks[trip->ack_count++] = settle_for(worker, finale, due_ns);
    if (!worker->is_lost && finale == FINALE_RETURN) {
        model_take_back(&trial->model, worker->number);
    } else if (!worker->is_lost) {
        model_settle(&trial->model, worker->number, PHASES[finale], due_ns);
    }
    worker->number = 0;
    worker->is_lost = false;
}

static void add_claims(struct trial *trial, struct trip *trip, int most) {
    for (int i = 0; i < WORKERS_A_PROCESS && trip->claims_wanted < (size_t)most; i++) {
        struct trial_worker *worker = &trial->workers[trial->process][i];
        if (!worker->number) {
            trip->claims[trip->claims_wanted++] = &worker->claim;
        }
    }
}

static void send_trip(struct trial *trial, struct trip *trip) {
    struct store_sync sync = {
        .acks = trip->acks, .ack_count = trip->ack_count, .claims = trip->claims, .claims_wanted = trip->claims_wanted};
    sync = exchange(trial->subject, sync);
    CHECK_EQUAL(MOONQ_OK, sync.request.code);
    for (size_t i = 0; i < trip->ack_count; i++) {
        CHECK_EQUAL(trip->is_refused[i], trip->acks[i].refused);
    }
    model_spread_failures(&trial->model);
    for (size_t i = 0; i < trip->claims_wanted && i < sync.claim_count; i++) {
        struct trial_worker *worker = (struct trial_worker *)trip->claims[i];
        worker->number = (int)worker->claim.job->entry.id.sequence;
        check_note("  job %d starts\n", worker->number);
        trial_audit_start(trial, &worker->claim);
        model_start(&trial->model, worker->number);
    }
    if (trip->claims_wanted > 0) {
        trial_audit_leftovers(trial, &sync);
    }
}

void trial_claim(struct trial *trial) {
    struct trip trip = {0};
    add_claims(trial, &trip, 1 + draw(trial, WORKERS_A_PROCESS));
    send_trip(trial, &trip);
}

void trial_settle(struct trial *trial) {
    static const enum finale FINALES[] = {FINALE_DONE,   FINALE_DONE,  FINALE_DONE,  FINALE_DONE,  FINALE_FAILED,
                                          FINALE_FAILED, FINALE_RETRY, FINALE_RETRY, FINALE_RETURN};
    struct trip trip = {0};
    for (int i = 0; i < WORKERS_A_PROCESS; i++) {
        struct trial_worker *worker = &trial->workers[trial->process][i];
        if (worker->number && one_in(trial, 2)) {
            add_settle(trial, &trip, worker, FINALES[draw(trial, sizeof FINALES / sizeof *FINALES)]);
        }
    }
    add_claims(trial, &trip, draw(trial, 3));
    send_trip(trial, &trip);
}

static void settle_all(struct trial *trial, enum finale finale, int most_claims) {
    struct trip trip = {0};
    for (int i = 0; i < WORKERS_A_PROCESS; i++) {
        struct trial_worker *worker = &trial->workers[trial->process][i];
        if (worker->number) {
            add_settle(trial, &trip, worker, finale);
        }
    }
    add_claims(trial, &trip, most_claims);
    send_trip(trial, &trip);
}

void trial_work_off(struct trial *trial) {
    settle_all(trial, FINALE_DONE, WORKERS_A_PROCESS);
}

void trial_write_step(struct trial *trial) {
    const struct trial_worker *worker = &trial->workers[trial->process][draw(trial, WORKERS_A_PROCESS)];
    if (!worker->number) {
        return;
    }
    char step = (char)(1 + draw(trial, MODEL_JOBS));
    check_note("  job %d stores the step %d\n", worker->number, step);
    struct buffer value = {0};
    buffer_append(&value, &step, 1);
    struct store_command command = {.kind = STORE_WRITE_STEP, .step = {worker->claim.token, &value, "step"}};
    CHECK_EQUAL(worker->is_lost ? MOONQ_CLOSED : MOONQ_OK, send_command(trial->subject, command).request.code);
    if (!worker->is_lost) {
        trial->model.jobs[worker->number].step = (unsigned char)step;
    }
    buffer_free(&value);
}

/* ---- Time and leases ---- */

static void renew_leases(struct trial *trial, int process) {
    struct store_claim *running[WORKERS_A_PROCESS];
    struct store_renewals renewals = {WORKERS_A_PROCESS, running};
    for (int i = 0; i < WORKERS_A_PROCESS; i++) {
        struct trial_worker *worker = &trial->workers[process][i];
        if (worker->number && !worker->is_lost) {
            running[renewals.running_count++] = &worker->claim;
        }
    }
    trial_act_as(trial, process);
    if (trial->subject->store->is_shared && renewals.running_count > 0) {
        CHECK_EQUAL(MOONQ_OK, exchange(trial->subject, (struct store_sync){.renewals = &renewals}).request.code);
    }
}

static void advance(struct trial *trial, int64_t duration_ns) {
    check_note("  %d ms pass\n", (int)(duration_ns / MOONQ_MILLISECOND));
    clock_advance(&trial->subject->clock, duration_ns);
    trial->model.now_ns += duration_ns;
}

/* Less than a lease at a time, so that none runs out by chance. */
void trial_pass_time(struct trial *trial) {
    advance(trial, draw_duration_ns(trial, 5));
    for (int process = 0; process < PROCESS_COUNT; process++) {
        renew_leases(trial, process);
    }
}

/* The process freezes while the other goes on. Where there are no leases, it hands its jobs back instead. */
void trial_lose_leases(struct trial *trial) {
    if (!trial->subject->store->is_shared) {
        settle_all(trial, FINALE_RETURN, 0);
        return;
    }
    int frozen = trial->process;
    int other = (frozen + 1) % PROCESS_COUNT;
    check_note("  process %d freezes\n", frozen);
    for (int i = 0; i < 2; i++) {
        advance(trial, trial->subject->settings->limits.lease_ns * 6 / 10);
        renew_leases(trial, other);
    }
    for (int i = 0; i < WORKERS_A_PROCESS; i++) {
        struct trial_worker *worker = &trial->workers[frozen][i];
        if (worker->number && !worker->is_lost) {
            model_take_back(&trial->model, worker->number);
            worker->is_lost = true;
        }
    }
    /* A store need not notice before another process asks for work, and that takes a free worker. */
    struct trip trip = {0};
    if (trial->workers[other][0].number) {
        model_spread_failures(&trial->model);
        add_settle(trial, &trip, &trial->workers[other][0], FINALE_DONE);
    }
    add_claims(trial, &trip, 1);
    send_trip(trial, &trip);
}
