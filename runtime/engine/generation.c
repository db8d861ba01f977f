#include "engine/generation.h"

#include "base/text.h"
#include "engine/executor.h"

#include <stdlib.h>

moonq_code generation_new(struct settings *settings, struct catalog *catalog, struct generation **made,
                          moonq_error *error) {
    struct generation *generation = platform_allocate_aligned(sizeof *generation);
    if (!generation) {
        settings_free(settings);
        return error_no_memory(error);
    }
    generation->settings = settings;
    generation->references = 1;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    generation->read_at_ns = now.tv_sec * MOONQ_SECOND + now.tv_nsec;
    moonq_code code = policy_table_open(&generation->policy_table, settings, catalog, error);
    if (code) {
        generation_release(generation);
        return code;
    }
    *made = generation;
    return MOONQ_OK;
}

struct generation *generation_retain(struct generation *generation) {
    atomic_fetch_add(&generation->references, 1);
    return generation;
}

void generation_release(struct generation *generation) {
    if (generation && atomic_fetch_sub(&generation->references, 1) == 1) {
        blob_map_close(&generation->modules);
        blob_map_close(&generation->required_modules);
        buffer_free(&generation->recalled_modules);
        policy_table_close(&generation->policy_table);
        settings_free(generation->settings);
        free(generation);
    }
}

static bool knows(const struct generation *generation, const struct instance *instance, const struct task *task) {
    const struct task_settings *listed = policy_table_task(&generation->policy_table, task);
    return instance_support(instance, task) != TASK_ABSENT ||
           (listed && (listed->native.run || !generation->settings->host.local_tasks_only));
}

static bool accepts_any_task(const struct generation *generation, const struct instance *instance) {
    const struct settings *settings = generation->settings;
    bool has_no_tasks = instance->support_count == 0 && settings->tasks.count == 0;
    return settings->host.skips_scripts || (has_no_tasks && !settings->host.local_tasks_only);
}

static moonq_code refuse_reference(const struct generation *generation, const struct instance *instance,
                                   const struct catalog *catalog, const struct reference *reference,
                                   moonq_error *error) {
    struct suggestion suggestion = {.wanted = slice_of(reference->name)};
    for (const struct task *task = catalog_next(catalog, NULL); task; task = catalog_next(catalog, task)) {
        if (knows(generation, instance, task)) {
            suggestion_offer(&suggestion, task->name);
        }
    }
    return error_set(error, MOONQ_INVALID, "%s%s names an unknown task %s%s", reference->place, reference->user,
                     quote(reference->name).text, suggestion_phrase(&suggestion).text);
}

moonq_code generation_check(const struct generation *generation, const struct instance *instance,
                            struct catalog *catalog, moonq_error *error) {
    const struct ring *references = &generation->settings->named_tasks;
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < references->count && !code && !accepts_any_task(generation, instance); i++) {
        const struct reference *reference = ring_at(references, i);
        struct task *task;
        code = catalog_intern(catalog, slice_of(reference->name), &task, error);
        if (!code && !knows(generation, instance, task)) {
            code = refuse_reference(generation, instance, catalog, reference, error);
        }
    }
    return code;
}

void generation_enter_tasks(const struct generation *generation, const struct instance *instance,
                            struct catalog *catalog) {
    bool accepts_any = accepts_any_task(generation, instance);
    /* A name that is good both before and after is never refused in between. */
    if (accepts_any) {
        atomic_store(&catalog->accepts_any_task, true);
    }
    for (struct task *task = catalog_next(catalog, NULL); task; task = catalog_next(catalog, task)) {
        const struct task_settings *listed = policy_table_task(&generation->policy_table, task);
        const struct queue *queue = &catalog->queues[0];
        if (listed) {
            catalog_queue(catalog, slice_of(listed->queue), &queue, NULL);
        }
        atomic_store(&task->queue, queue);
        atomic_store(&task->priority, listed ? (int32_t)listed->priority : 0);
        atomic_store(&task->defined, instance_support(instance, task) != TASK_ABSENT || (listed && listed->native.run));
        atomic_store(&task->native, listed && listed->native.run);
        atomic_store(&task->known, knows(generation, instance, task));
    }
    atomic_store(&catalog->accepts_any_task, accepts_any);
}

static void warn_of_undefined(const struct task *undefined, const struct catalog *catalog, struct log *log) {
    struct suggestion suggestion = {.wanted = slice_of(undefined->name)};
    for (const struct task *task = catalog_next(catalog, NULL); task; task = catalog_next(catalog, task)) {
        if (task->defined) {
            suggestion_offer(&suggestion, task->name);
        }
    }
    log_format(log, MOONQ_LOG_WARN, "tasks lists %s, which no script defines%s", quote(undefined->name).text,
               suggestion_phrase(&suggestion).text);
}

void generation_warn(const struct generation *generation, const struct catalog *catalog, struct log *log) {
    enum { MOST_WARNINGS = 10 };
    int warnings = generation->settings->scripts.count > 0 ? 0 : MOST_WARNINGS;
    for (const struct task *task = NULL; warnings < MOST_WARNINGS && (task = catalog_next(catalog, task));) {
        if (!task->defined && policy_table_task(&generation->policy_table, task)) {
            warn_of_undefined(task, catalog, log);
            warnings++;
        }
    }
}
