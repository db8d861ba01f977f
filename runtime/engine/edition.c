#include "engine/edition.h"

#include "base/text.h"
#include "engine/executor.h"

#include <stdlib.h>

moonq_code edition_new(struct settings *settings, struct catalog *catalog, struct edition **made, moonq_error *error) {
    struct edition *edition = platform_allocate_aligned(sizeof *edition);
    if (!edition) {
        settings_free(settings);
        return error_no_memory(error);
    }
    edition->settings = settings;
    edition->references = 1;
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    edition->read_at_ns = now.tv_sec * MOONQ_SECOND + now.tv_nsec;
    moonq_code code = rulebook_open(&edition->rulebook, settings, catalog, error);
    if (code) {
        edition_release(edition);
        return code;
    }
    *made = edition;
    return MOONQ_OK;
}

struct edition *edition_retain(struct edition *edition) {
    atomic_fetch_add(&edition->references, 1);
    return edition;
}

void edition_release(struct edition *edition) {
    if (edition && atomic_fetch_sub(&edition->references, 1) == 1) {
        shelf_close(&edition->modules);
        shelf_close(&edition->required_modules);
        buffer_free(&edition->recalled_modules);
        rulebook_close(&edition->rulebook);
        settings_free(edition->settings);
        free(edition);
    }
}

static bool knows(const struct edition *edition, const struct session *session, const struct task *task) {
    const struct task_settings *listed = rulebook_task(&edition->rulebook, task);
    return session_support(session, task) != TASK_ABSENT ||
           (listed && (listed->native.run || !edition->settings->host.local_tasks_only));
}

static bool accepts_any_task(const struct edition *edition, const struct session *session) {
    const struct settings *settings = edition->settings;
    bool has_no_tasks = session->support_count == 0 && settings->tasks.count == 0;
    return settings->host.skips_scripts || (has_no_tasks && !settings->host.local_tasks_only);
}

static moonq_code refuse_reference(const struct edition *edition, const struct session *session,
                                   const struct catalog *catalog, const struct reference *reference,
                                   moonq_error *error) {
    struct suggestion suggestion = {.wanted = slice_of(reference->name)};
    for (const struct task *task = catalog_next(catalog, NULL); task; task = catalog_next(catalog, task)) {
        if (knows(edition, session, task)) {
            suggestion_offer(&suggestion, task->name);
        }
    }
    return error_set(error, MOONQ_INVALID, "%s%s names an unknown task %s%s", reference->place, reference->user,
                     quote(reference->name).text, suggestion_phrase(&suggestion).text);
}

moonq_code edition_check(const struct edition *edition, const struct session *session, struct catalog *catalog,
                         moonq_error *error) {
    const struct ring *references = &edition->settings->named_tasks;
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < references->count && !code && !accepts_any_task(edition, session); i++) {
        const struct reference *reference = ring_at(references, i);
        struct task *task;
        code = catalog_intern(catalog, slice_of(reference->name), &task, error);
        if (!code && !knows(edition, session, task)) {
            code = refuse_reference(edition, session, catalog, reference, error);
        }
    }
    return code;
}

void edition_enter_tasks(const struct edition *edition, const struct session *session, struct catalog *catalog) {
    bool accepts_any = accepts_any_task(edition, session);
    /* A name that is good both before and after is never refused in between. */
    if (accepts_any) {
        atomic_store(&catalog->accepts_any_task, true);
    }
    for (struct task *task = catalog_next(catalog, NULL); task; task = catalog_next(catalog, task)) {
        const struct task_settings *listed = rulebook_task(&edition->rulebook, task);
        const struct queue *queue = &catalog->queues[0];
        if (listed) {
            catalog_queue(catalog, slice_of(listed->queue), &queue, NULL);
        }
        atomic_store(&task->queue, queue);
        atomic_store(&task->priority, listed ? (int32_t)listed->priority : 0);
        atomic_store(&task->defined, session_support(session, task) != TASK_ABSENT || (listed && listed->native.run));
        atomic_store(&task->native, listed && listed->native.run);
        atomic_store(&task->known, knows(edition, session, task));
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

void edition_warn(const struct edition *edition, const struct catalog *catalog, struct log *log) {
    enum { MOST_WARNINGS = 10 };
    int warnings = edition->settings->scripts.count > 0 ? 0 : MOST_WARNINGS;
    for (const struct task *task = NULL; warnings < MOST_WARNINGS && (task = catalog_next(catalog, task));) {
        if (!task->defined && rulebook_task(&edition->rulebook, task)) {
            warn_of_undefined(task, catalog, log);
            warnings++;
        }
    }
}
