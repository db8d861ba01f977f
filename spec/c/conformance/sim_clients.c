/* The moves of producers and operators. */
#include "simulation.h"

#include <stdio.h>

enum { LARGEST_BATCH = 4, TAGS = 3, ENTRY_SIZE = 400, RECENT_JOBS = 12 };

/* ---- Enqueueing ---- */

/* Usually a job that is still stored, or few workflows would be accepted. */
static int draw_recent_job(struct simulation *sim, int last, int first_of_batch) {
    int number = 0;
    for (int tries = 0; tries < 4; tries++) {
        number = last - draw(sim, last < RECENT_JOBS ? last : RECENT_JOBS);
        if (number >= first_of_batch || model_is_kept(&sim->model.jobs[number])) {
            break;
        }
    }
    return number;
}

static void draw_options(struct simulation *sim, int number, int first_of_batch) {
    struct model_job *job = &sim->model.jobs[number];
    job->queue = sim->last_queue - draw(sim, sim->queue_choices);
    job->priority = one_in(sim, 3) ? draw(sim, 4) - 1 : 0;
    job->tag = 1 + draw(sim, TAGS);
    job->first_due_ns = sim->model.now_ns + (one_in(sim, 5) ? draw_duration_ns(sim, 30) : 0);
    job->key = one_in(sim, 2) ? 1 + draw(sim, sim->key_choices) : 0;
    if (one_in(sim, 3)) {
        job->unique = 1 + draw(sim, sim->key_choices);
        job->unique_for_ns = one_in(sim, 3) ? draw_duration_ns(sim, 15) : 0;
        job->replaces = one_in(sim, 2);
    }
    job->after_count = number > 1 && one_in(sim, 3) ? 1 + draw(sim, MODEL_AFTER) : 0;
    for (int i = 0; i < job->after_count; i++) {
        job->after[i] = draw_recent_job(sim, number - 1, first_of_batch);
    }
}

static void print_constraints(FILE *entry, const struct model_job *job) {
    if (job->key) {
        fprintf(entry, ", 'key': 'k%d'", job->key);
    }
    if (job->unique) {
        fprintf(entry, ", 'unique': 'k%d', 'replace': %s", job->unique, job->replaces ? "true" : "false");
    }
    if (job->unique_for_ns) {
        fprintf(entry, ", 'unique_for': '%dms'", (int)(job->unique_for_ns / MOONQ_MILLISECOND));
    }
    for (int i = 0; i < job->after_count; i++) {
        fprintf(entry, "%s'%d'%s", i == 0 ? ", 'after': [" : "", job->after[i], i + 1 < job->after_count ? ", " : "]");
    }
}

static moonq_job *build_job(struct simulation *sim, int number) {
    const struct model_job *job = &sim->model.jobs[number];
    char text[ENTRY_SIZE];
    FILE *entry = fmemopen(text, sizeof text, "w");
    CHECK(entry);
    fprintf(entry, "{'task': 'a', 'payload': %d, 'queue': '%s', 'tag': 't%d', 'priority': %d, 'delay': '%dms'", number,
            QUEUES[job->queue].name, job->tag, job->priority,
            (int)((job->first_due_ns - sim->model.now_ns) / MOONQ_MILLISECOND));
    print_constraints(entry, job);
    fputc('}', entry);
    CHECK(fclose(entry) == 0);
    check_note("  enqueue %s\n", text);
    return job_from(sim->fixture, text);
}

void sim_enqueue(struct simulation *sim) {
    struct model *model = &sim->model;
    struct enqueue_item items[LARGEST_BATCH];
    int first = model->job_count + 1;
    int count = one_in(sim, 3) ? 1 + draw(sim, LARGEST_BATCH) : 1;
    if (model->job_count + count > MODEL_JOBS) {
        return;
    }
    for (int i = 0; i < count; i++) {
        draw_options(sim, ++model->job_count, first);
        items[i] = (struct enqueue_item){build_job(sim, first + i), .id = id_of((uint64_t)first + (uint64_t)i)};
    }
    moonq_code expected = model_enqueue(model, first);
    CHECK_EQUAL(expected, try_enqueue(sim->fixture, items, (size_t)count));
    for (int i = 0; i < count && !expected; i++) {
        int final_number = model->jobs[first + i].final_number;
        CHECK_EQUAL(final_number, items[i].id.sequence);
        CHECK_EQUAL(final_number != first + i, items[i].existed);
    }
}

/* ---- Commands ---- */

/* What a command matches: one job, a tag, or with neither, all jobs. */
struct choice {
    int number;
    int tag;
};

struct operation {
    const char *name;
    enum store_command_kind action;
    unsigned phases; /* a bit for each phase that it applies to */
    void (*apply)(struct model *model, int number);
};

static bool applies_to(const struct operation *operation, const struct model_job *job) {
    return model_is_kept(job) && (operation->phases >> job->phase & 1);
}

/* Usually a job that the operation applies to. */
static struct choice draw_job(struct simulation *sim, const struct operation *operation) {
    int number = 1;
    for (int tries = 0; tries < MODEL_JOBS / 2; tries++) {
        number = 1 + draw(sim, sim->model.job_count + 1) % MODEL_JOBS;
        if (applies_to(operation, &sim->model.jobs[number])) {
            break;
        }
    }
    return (struct choice){number};
}

static int apply_to_model(struct model *model, const struct operation *operation, struct choice choice) {
    int count = 0;
    for (int number = 1; number <= model->job_count; number++) {
        const struct model_job *job = &model->jobs[number];
        bool is_chosen = (!choice.number || choice.number == number) && (!choice.tag || choice.tag == job->tag);
        bool is_refused = operation->action == STORE_RETRY && model_has_key_conflict(model, number);
        if (is_chosen && applies_to(operation, job) && !is_refused) {
            operation->apply(model, number);
            count++;
        }
    }
    model_spread_failures(model);
    return count;
}

static void send_operation(struct simulation *sim, const struct operation *operation, struct choice choice) {
    moonq_filter filter = {.has_id = choice.number != 0, .id = id_of((uint64_t)choice.number)};
    if (choice.tag) {
        snprintf(filter.tag, sizeof filter.tag, "t%d", choice.tag);
    }
    check_note("  %s job %d, tag %d (0 is any)\n", operation->name, choice.number, choice.tag);
    bool is_missing = choice.number && !model_is_kept(&sim->model.jobs[choice.number]);
    struct store_command answer = send_bulk(sim->fixture, operation->action, &filter);
    CHECK_EQUAL(is_missing ? MOONQ_NOT_FOUND : MOONQ_OK, answer.request.code);
    CHECK_EQUAL(apply_to_model(&sim->model, operation, choice), answer.bulk.count);
}

void sim_cancel(struct simulation *sim) {
    static const struct operation CANCEL = {"cancel", STORE_CANCEL, 1 << PHASE_WAITING | 1 << PHASE_RUNNING,
                                            model_cancel};
    struct choice choice = one_in(sim, 5) ? (struct choice){.tag = 1 + draw(sim, TAGS)} : draw_job(sim, &CANCEL);
    send_operation(sim, &CANCEL, choice);
}

void sim_retry(struct simulation *sim) {
    static const struct operation RETRY = {"retry", STORE_RETRY, 1 << PHASE_FAILED, model_retry};
    struct choice choice = one_in(sim, 3) ? (struct choice){.tag = draw(sim, TAGS)} : draw_job(sim, &RETRY);
    send_operation(sim, &RETRY, choice);
}

void sim_purge(struct simulation *sim) {
    static const struct operation PURGE = {"purge", STORE_PURGE, ~(1U << PHASE_RUNNING), model_purge};
    struct choice choice = one_in(sim, 8) ? (struct choice){.tag = 1 + draw(sim, TAGS)} : draw_job(sim, &PURGE);
    send_operation(sim, &PURGE, choice);
}
