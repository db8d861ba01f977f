/* The moves of those who enqueue, and of operators. */
#include "trial.h"

#include <stdio.h>

enum { LARGEST_BATCH = 4, TAGS = 3, ENTRY_SIZE = 400, RECENT_JOBS = 12 };

/* ---- Enqueueing ---- */

/* Mostly one that is kept, or few workflows would be accepted. */
static int draw_recent_job(struct trial *trial, int last, int first_of_batch) {
    int number = 0;
    for (int tries = 0; tries < 4; tries++) {
        number = last - draw(trial, last < RECENT_JOBS ? last : RECENT_JOBS);
        if (number >= first_of_batch || model_is_kept(&trial->model.jobs[number])) {
            break;
        }
    }
    return number;
}

static void draw_options(struct trial *trial, int number, int first_of_batch) {
    struct model_job *job = &trial->model.jobs[number];
    job->queue = trial->last_queue - draw(trial, trial->queue_choices);
    job->priority = one_in(trial, 3) ? draw(trial, 4) - 1 : 0;
    job->tag = 1 + draw(trial, TAGS);
    job->first_due_ns = trial->model.now_ns + (one_in(trial, 5) ? draw_duration_ns(trial, 30) : 0);
    job->key = one_in(trial, 2) ? 1 + draw(trial, trial->key_choices) : 0;
    if (one_in(trial, 3)) {
        job->unique = 1 + draw(trial, trial->key_choices);
        job->unique_for_ns = one_in(trial, 3) ? draw_duration_ns(trial, 15) : 0;
        job->replaces = one_in(trial, 2);
    }
    job->after_count = number > 1 && one_in(trial, 3) ? 1 + draw(trial, MODEL_AFTER) : 0;
    for (int i = 0; i < job->after_count; i++) {
        job->after[i] = draw_recent_job(trial, number - 1, first_of_batch);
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

static moonq_job *build_job(struct trial *trial, int number) {
    const struct model_job *job = &trial->model.jobs[number];
    char text[ENTRY_SIZE];
    FILE *entry = fmemopen(text, sizeof text, "w");
    CHECK(entry);
    fprintf(entry, "{'task': 'a', 'payload': %d, 'queue': '%s', 'tag': 't%d', 'priority': %d, 'delay': '%dms'", number,
            QUEUES[job->queue].name, job->tag, job->priority,
            (int)((job->first_due_ns - trial->model.now_ns) / MOONQ_MILLISECOND));
    print_constraints(entry, job);
    fputc('}', entry);
    CHECK(fclose(entry) == 0);
    check_note("  put %s\n", text);
    return job_from(trial->subject, text);
}

void trial_enqueue(struct trial *trial) {
    struct model *model = &trial->model;
    struct enqueue_item items[LARGEST_BATCH];
    int first = model->job_count + 1;
    int count = one_in(trial, 3) ? 1 + draw(trial, LARGEST_BATCH) : 1;
    if (model->job_count + count > MODEL_JOBS) {
        return;
    }
    for (int i = 0; i < count; i++) {
        draw_options(trial, ++model->job_count, first);
        items[i] = (struct enqueue_item){build_job(trial, first + i), .id = id_of((uint64_t)first + (uint64_t)i)};
    }
    moonq_code expected = model_put(model, first);
    CHECK_EQUAL(expected, try_put(trial->subject, items, (size_t)count));
    for (int i = 0; i < count && !expected; i++) {
        int stands_for = model->jobs[first + i].stands_for;
        CHECK_EQUAL(stands_for, items[i].id.sequence);
        CHECK_EQUAL(stands_for != first + i, items[i].existed);
    }
}

/* ---- Orders ---- */

/* Of one job, or of a tag, or with neither of all jobs. */
struct choice {
    int number;
    int tag;
};

struct order {
    const char *name;
    enum store_command_kind action;
    unsigned phases; /* a bit for each that it applies to */
    void (*apply)(struct model *model, int number);
};

static bool applies_to(const struct order *order, const struct model_job *job) {
    return model_is_kept(job) && (order->phases >> job->phase & 1);
}

/* Mostly one that the order applies to. */
static struct choice draw_job(struct trial *trial, const struct order *order) {
    int number = 1;
    for (int tries = 0; tries < MODEL_JOBS / 2; tries++) {
        number = 1 + draw(trial, trial->model.job_count + 1) % MODEL_JOBS;
        if (applies_to(order, &trial->model.jobs[number])) {
            break;
        }
    }
    return (struct choice){number};
}

static int apply_to_model(struct model *model, const struct order *order, struct choice choice) {
    int count = 0;
    for (int number = 1; number <= model->job_count; number++) {
        const struct model_job *job = &model->jobs[number];
        bool is_chosen = (!choice.number || choice.number == number) && (!choice.tag || choice.tag == job->tag);
        bool is_refused = order->action == STORE_RETRY && model_has_key_conflict(model, number);
        if (is_chosen && applies_to(order, job) && !is_refused) {
            order->apply(model, number);
            count++;
        }
    }
    model_spread_failures(model);
    return count;
}

static void give_order(struct trial *trial, const struct order *order, struct choice choice) {
    moonq_filter filter = {.has_id = choice.number != 0, .id = id_of((uint64_t)choice.number)};
    if (choice.tag) {
        snprintf(filter.tag, sizeof filter.tag, "t%d", choice.tag);
    }
    check_note("  %s job %d, tag %d (0 is any)\n", order->name, choice.number, choice.tag);
    bool is_missing = choice.number && !model_is_kept(&trial->model.jobs[choice.number]);
    struct store_command answer = ask(trial->subject, order->action, &filter);
    CHECK_EQUAL(is_missing ? MOONQ_NOT_FOUND : MOONQ_OK, answer.request.code);
    CHECK_EQUAL(apply_to_model(&trial->model, order, choice), answer.bulk.count);
}

void trial_cancel(struct trial *trial) {
    static const struct order CANCEL = {"cancel", STORE_CANCEL, 1 << PHASE_WAITING | 1 << PHASE_RUNNING, model_cancel};
    struct choice choice = one_in(trial, 5) ? (struct choice){.tag = 1 + draw(trial, TAGS)} : draw_job(trial, &CANCEL);
    give_order(trial, &CANCEL, choice);
}

void trial_retry(struct trial *trial) {
    static const struct order RETRY = {"retry", STORE_RETRY, 1 << PHASE_FAILED, model_retry};
    struct choice choice = one_in(trial, 3) ? (struct choice){.tag = draw(trial, TAGS)} : draw_job(trial, &RETRY);
    give_order(trial, &RETRY, choice);
}

void trial_purge(struct trial *trial) {
    static const struct order PURGE = {"purge", STORE_PURGE, ~(1U << PHASE_RUNNING), model_purge};
    struct choice choice = one_in(trial, 8) ? (struct choice){.tag = 1 + draw(trial, TAGS)} : draw_job(trial, &PURGE);
    give_order(trial, &PURGE, choice);
}
