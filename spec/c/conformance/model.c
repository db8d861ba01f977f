#include "model.h"

#include "os/clock.h"

const struct model_queue QUEUES[MODEL_QUEUES] = {
    {"default"},
    {"narrow", .concurrency = 2},
    {"slow", .rate = 2, .period_ns = SECONDS(1)},
    {"tight", .concurrency = 1, .rate = 3, .period_ns = SECONDS(2), .capacity = 5},
};

/* ---- Who may start ---- */

static int count_in_phase(const struct model *model, int queue, enum phase phase) {
    int count = 0;
    for (int number = 1; number <= model->job_count; number++) {
        count += model->jobs[number].queue == queue && model->jobs[number].phase == phase;
    }
    return count;
}

static int count_recent_starts(const struct model *model, int queue) {
    int count = 0;
    for (int i = 0; i < model->start_count; i++) {
        const struct model_start *start = &model->starts[i];
        count += start->queue == queue && model->now_ns - start->time_ns < QUEUES[queue].period_ns;
    }
    return count;
}

static int count_dependencies(const struct model *model, const struct model_job *job, enum phase phase) {
    int count = 0;
    for (int i = 0; i < job->after_count; i++) {
        count += model->jobs[job->after[i]].phase == phase;
    }
    return count;
}

static bool is_behind_another(const struct model *model, const struct model_job *job) {
    for (int number = 1; job->key && number <= model->job_count; number++) {
        const struct model_job *other = &model->jobs[number];
        bool shares_key = other->queue == job->queue && other->key == job->key;
        if (shares_key && model_is_unfinished(other) && other->ticket < job->ticket) {
            return true;
        }
    }
    return false;
}

static const char *blockage(const struct model *model, const struct model_job *job) {
    if (count_dependencies(model, job, PHASE_DONE) < job->after_count) {
        return "a dependency is not done";
    }
    const struct model_hold *hold = &model->holds[job->queue][job->unique];
    if (hold->replaced && job == &model->jobs[hold->holder]) {
        return "the job that it has replaced is still running";
    }
    return is_behind_another(model, job) ? "an earlier job of its key is unfinished" : NULL;
}

const char *model_objection(const struct model *model, int number) {
    const struct model_job *job = &model->jobs[number];
    const struct model_queue *queue = &QUEUES[job->queue];
    if (job->phase != PHASE_WAITING) {
        return "it is not waiting";
    }
    if (job->due_ns > model->now_ns) {
        return "it is not due";
    }
    if (queue->concurrency && count_in_phase(model, job->queue, PHASE_RUNNING) >= queue->concurrency) {
        return "its queue is at its concurrency";
    }
    if (queue->rate && count_recent_starts(model, job->queue) >= queue->rate) {
        return "its queue has spent its rate";
    }
    return blockage(model, job);
}

moonq_state model_state(const struct model *model, int number) {
    static const moonq_state STATES[PHASE_COUNT] = {
        [PHASE_RUNNING] = MOONQ_STATE_RUNNING,
        [PHASE_DONE] = MOONQ_STATE_DONE,
        [PHASE_FAILED] = MOONQ_STATE_FAILED,
        [PHASE_CANCELLED] = MOONQ_STATE_CANCELLED,
    };
    const struct model_job *job = &model->jobs[number];
    if (job->phase != PHASE_WAITING) {
        return STATES[job->phase];
    }
    if (blockage(model, job)) {
        return MOONQ_STATE_BLOCKED;
    }
    return job->due_ns > model->now_ns ? MOONQ_STATE_SCHEDULED : MOONQ_STATE_READY;
}

/* ---- Beginnings and ends ---- */

static struct model_hold *hold_of(struct model *model, const struct model_job *job) {
    return &model->holds[job->queue][job->unique];
}

static void finish(struct model *model, int number, enum phase phase) {
    struct model_job *job = &model->jobs[number];
    job->phase = phase;
    job->is_cancelling = false;
    model->endings[phase]++;
    struct model_hold *hold = hold_of(model, job);
    if (hold->replaced == number) {
        hold->replaced = 0;
    } else if (hold->holder == number && hold->replaced) {
        *hold = (struct model_hold){hold->replaced, NEVER};
    } else if (hold->holder == number) {
        hold->until_ns = model->now_ns + job->unique_for_ns;
    }
}

/* A job follows only earlier ones, so one pass reaches the end of every chain. */
void model_spread_failures(struct model *model) {
    for (int number = 1; number <= model->job_count; number++) {
        struct model_job *job = &model->jobs[number];
        int lost = count_dependencies(model, job, PHASE_FAILED) + count_dependencies(model, job, PHASE_CANCELLED);
        if (job->phase == PHASE_WAITING && lost > 0) {
            job->failed_by_dependency = true;
            finish(model, number, PHASE_FAILED);
        }
    }
}

static void enter(struct model *model, int number) {
    struct model_job *job = &model->jobs[number];
    job->phase = PHASE_WAITING;
    job->ticket = ++model->last_ticket;
    job->attempts = 0;
    job->due_ns = job->first_due_ns;
    job->failed_by_dependency = false;
    if (job->unique) {
        struct model_hold *hold = hold_of(model, job);
        *hold = (struct model_hold){number, NEVER, hold->until_ns == NEVER ? hold->holder : 0};
    }
    model_spread_failures(model);
}

/* ---- Putting ---- */

/* The job that a put gives way to, or else its own. */
static int find_fake(struct model *model, int first, int number) {
    const struct model_job *job = &model->jobs[number];
    for (int earlier = first; job->unique && earlier < number; earlier++) {
        const struct model_job *other = &model->jobs[earlier];
        if (other->stands_for == earlier && other->queue == job->queue && other->unique == job->unique) {
            return earlier;
        }
    }
    const struct model_hold *hold = hold_of(model, job);
    bool is_held = hold->holder && hold->until_ns > model->now_ns;
    bool takes_over = job->replaces && model->jobs[hold->holder].phase == PHASE_RUNNING;
    return is_held && !takes_over ? hold->holder : number;
}

/* While a finished job holds its unique key, enqueue hands out its id, so others must be able to follow it. */
static bool can_be_followed(struct model *model, int number) {
    const struct model_hold *hold = hold_of(model, &model->jobs[number]);
    return model_is_kept(&model->jobs[number]) || (hold->holder == number && hold->until_ns > model->now_ns);
}

/* Returns whether they all exist. */
static bool resolve_dependencies(struct model *model, int first, struct model_job *job) {
    for (int i = 0; i < job->after_count; i++) {
        if (job->after[i] >= first) {
            job->after[i] = model->jobs[job->after[i]].stands_for;
        }
        if (job->after[i] < first && !can_be_followed(model, job->after[i])) {
            return false;
        }
    }
    return true;
}

static bool has_room(const struct model *model, int first, int queue) {
    int count = count_in_phase(model, queue, PHASE_WAITING) + count_in_phase(model, queue, PHASE_RUNNING);
    int added = 0;
    for (int number = first; number <= model->job_count; number++) {
        added += model->jobs[number].queue == queue && model->jobs[number].stands_for == number;
    }
    return !QUEUES[queue].capacity || added == 0 || count + added <= QUEUES[queue].capacity;
}

static moonq_code vet(struct model *model, int first) {
    for (int number = first; number <= model->job_count; number++) {
        struct model_job *job = &model->jobs[number];
        job->stands_for = find_fake(model, first, number);
        if (job->stands_for == number && !resolve_dependencies(model, first, job)) {
            return MOONQ_NOT_FOUND;
        }
    }
    for (int queue = 0; queue < MODEL_QUEUES; queue++) {
        if (!has_room(model, first, queue)) {
            return MOONQ_FULL;
        }
    }
    return MOONQ_OK;
}

moonq_code model_put(struct model *model, int first) {
    moonq_code code = vet(model, first);
    for (int number = first; number <= model->job_count && !code; number++) {
        struct model_job *job = &model->jobs[number];
        struct model_job *fake = &model->jobs[job->stands_for];
        if (fake == job) {
            job->payload = number;
            enter(model, number);
        } else if (job->replaces && fake->phase == PHASE_WAITING) {
            fake->payload = number;
            fake->step = 0;
            fake->attempts = 0;
        }
    }
    return code;
}

/* ---- Workers and operators ---- */

void model_start(struct model *model, int number) {
    struct model_job *job = &model->jobs[number];
    job->phase = PHASE_RUNNING;
    job->attempts++;
    CHECK(model->start_count < MODEL_STARTS);
    model->starts[model->start_count++] = (struct model_start){job->queue, model->now_ns};
}

void model_settle(struct model *model, int number, enum phase phase, int64_t due_ns) {
    struct model_job *job = &model->jobs[number];
    bool gives_way = phase == PHASE_WAITING && hold_of(model, job)->replaced == number;
    if (job->is_cancelling || gives_way) {
        finish(model, number, PHASE_CANCELLED);
    } else if (phase != PHASE_WAITING) {
        finish(model, number, phase);
    } else {
        job->phase = PHASE_WAITING;
        job->due_ns = due_ns;
    }
}

void model_take_back(struct model *model, int number) {
    model->jobs[number].attempts--;
    model_settle(model, number, PHASE_WAITING, model->now_ns);
}

void model_cancel(struct model *model, int number) {
    if (model->jobs[number].phase == PHASE_RUNNING) {
        model->jobs[number].is_cancelling = true;
    } else {
        finish(model, number, PHASE_CANCELLED);
    }
}

bool model_has_key_conflict(const struct model *model, int number) {
    const struct model_job *job = &model->jobs[number];
    const struct model_hold *hold = &model->holds[job->queue][job->unique];
    return hold->holder && hold->until_ns == NEVER;
}

/* It goes to the back of its key's line. */
void model_retry(struct model *model, int number) {
    enter(model, number);
}

void model_purge(struct model *model, int number) {
    struct model_job *job = &model->jobs[number];
    if (job->phase == PHASE_WAITING) {
        finish(model, number, PHASE_CANCELLED);
    }
    if (hold_of(model, job)->holder == number) {
        hold_of(model, job)->holder = 0;
    }
    job->is_gone = true;
}
