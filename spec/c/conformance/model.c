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
        if (shares_key && model_is_unfinished(other) && other->key_position < job->key_position) {
            return true;
        }
    }
    return false;
}

static const char *why_blocked(const struct model *model, const struct model_job *job) {
    if (count_dependencies(model, job, PHASE_DONE) < job->after_count) {
        return "a dependency is not done";
    }
    const struct model_unique_key *key = &model->unique_keys[job->queue][job->unique];
    if (key->replaced && job == &model->jobs[key->owner]) {
        return "the job that it has replaced is still running";
    }
    return is_behind_another(model, job) ? "an earlier job of its key is unfinished" : NULL;
}

const char *model_why_not_startable(const struct model *model, int number) {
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
        return "its queue has reached its rate limit";
    }
    return why_blocked(model, job);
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
    if (why_blocked(model, job)) {
        return MOONQ_STATE_BLOCKED;
    }
    return job->due_ns > model->now_ns ? MOONQ_STATE_SCHEDULED : MOONQ_STATE_READY;
}

/* ---- Beginnings and ends ---- */

static struct model_unique_key *unique_key_of(struct model *model, const struct model_job *job) {
    return &model->unique_keys[job->queue][job->unique];
}

static void finish(struct model *model, int number, enum phase phase) {
    struct model_job *job = &model->jobs[number];
    job->phase = phase;
    job->is_cancelling = false;
    model->endings[phase]++;
    struct model_unique_key *key = unique_key_of(model, job);
    if (key->replaced == number) {
        key->replaced = 0;
    } else if (key->owner == number && key->replaced) {
        *key = (struct model_unique_key){key->replaced, NEVER};
    } else if (key->owner == number) {
        key->until_ns = model->now_ns + job->unique_for_ns;
    }
}

/* A job depends only on earlier jobs, so one pass reaches the end of every chain. */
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
    job->key_position = ++model->last_key_position;
    job->attempts = 0;
    job->due_ns = job->first_due_ns;
    job->failed_by_dependency = false;
    if (job->unique) {
        struct model_unique_key *key = unique_key_of(model, job);
        *key = (struct model_unique_key){number, NEVER, key->until_ns == NEVER ? key->owner : 0};
    }
    model_spread_failures(model);
}

/* ---- Enqueueing ---- */

/* The job that this one is a duplicate of, or else its own number. */
static int find_final_job(struct model *model, int first, int number) {
    const struct model_job *job = &model->jobs[number];
    for (int earlier = first; job->unique && earlier < number; earlier++) {
        const struct model_job *other = &model->jobs[earlier];
        if (other->final_number == earlier && other->queue == job->queue && other->unique == job->unique) {
            return earlier;
        }
    }
    const struct model_unique_key *key = unique_key_of(model, job);
    bool is_owned = key->owner && key->until_ns > model->now_ns;
    bool takes_over = job->replaces && model->jobs[key->owner].phase == PHASE_RUNNING;
    return is_owned && !takes_over ? key->owner : number;
}

/* While a finished job owns its unique key, an enqueue returns its id, so others must be able to depend on it. */
static bool can_be_followed(struct model *model, int number) {
    const struct model_unique_key *key = unique_key_of(model, &model->jobs[number]);
    return model_is_kept(&model->jobs[number]) || (key->owner == number && key->until_ns > model->now_ns);
}

/* Returns whether they all exist. */
static bool resolve_dependencies(struct model *model, int first, struct model_job *job) {
    for (int i = 0; i < job->after_count; i++) {
        if (job->after[i] >= first) {
            job->after[i] = model->jobs[job->after[i]].final_number;
        }
        if (job->after[i] < first && !can_be_followed(model, job->after[i])) {
            return false;
        }
    }
    return true;
}

static bool has_capacity(const struct model *model, int first, int queue) {
    int count = count_in_phase(model, queue, PHASE_WAITING) + count_in_phase(model, queue, PHASE_RUNNING);
    int added = 0;
    for (int number = first; number <= model->job_count; number++) {
        added += model->jobs[number].queue == queue && model->jobs[number].final_number == number;
    }
    return !QUEUES[queue].capacity || added == 0 || count + added <= QUEUES[queue].capacity;
}

static moonq_code dedupe(struct model *model, int first) {
    for (int number = first; number <= model->job_count; number++) {
        struct model_job *job = &model->jobs[number];
        job->final_number = find_final_job(model, first, number);
        if (job->final_number == number && !resolve_dependencies(model, first, job)) {
            return MOONQ_NOT_FOUND;
        }
    }
    for (int queue = 0; queue < MODEL_QUEUES; queue++) {
        if (!has_capacity(model, first, queue)) {
            return MOONQ_FULL;
        }
    }
    return MOONQ_OK;
}

moonq_code model_enqueue(struct model *model, int first) {
    moonq_code code = dedupe(model, first);
    for (int number = first; number <= model->job_count && !code; number++) {
        struct model_job *job = &model->jobs[number];
        struct model_job *final_job = &model->jobs[job->final_number];
        if (final_job == job) {
            job->payload = number;
            enter(model, number);
        } else if (job->replaces && final_job->phase == PHASE_WAITING) {
            final_job->payload = number;
            final_job->step = 0;
            final_job->attempts = 0;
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

void model_ack(struct model *model, int number, enum phase phase, int64_t due_ns) {
    struct model_job *job = &model->jobs[number];
    bool is_superseded = phase == PHASE_WAITING && unique_key_of(model, job)->replaced == number;
    if (job->is_cancelling || is_superseded) {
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
    model_ack(model, number, PHASE_WAITING, model->now_ns);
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
    const struct model_unique_key *key = &model->unique_keys[job->queue][job->unique];
    return key->owner && key->until_ns == NEVER;
}

/* The job goes behind the other jobs of its key. */
void model_retry(struct model *model, int number) {
    enter(model, number);
}

void model_purge(struct model *model, int number) {
    struct model_job *job = &model->jobs[number];
    if (job->phase == PHASE_WAITING) {
        finish(model, number, PHASE_CANCELLED);
    }
    if (unique_key_of(model, job)->owner == number) {
        unique_key_of(model, job)->owner = 0;
    }
    job->is_gone = true;
}
