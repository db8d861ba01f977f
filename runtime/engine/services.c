#include "engine/services.h"

#include "base/text.h"
#include "engine/executor.h"

#include <stdlib.h>

static void name_subject(const struct session_setup *setup, const char *name) {
    const struct script_source *script = settings_find(&setup->settings->scripts, name);
    atomic_store(&setup->attempt->subject, script ? script->name : NULL);
}

/* A path that holds nothing is worth watching only while the scripts load. A task could ask for any number of them. */
static moonq_code read_module(const struct session_setup *setup, const char *path, struct buffer *text,
                              moonq_error *error) {
    edition_watch_module(setup->edition, path, setup->footprint, !setup->attempt->job);
    return edition_read_module(setup->edition, path, text, error);
}

static void forget_module(const struct session_setup *setup, const char *path) {
    edition_forget_module(setup->edition, path);
}

const struct services ENGINE_SERVICES = {
    .stop_reason = attempt_stop_reason,
    .notice = attempt_notice,
    .remaining_ns = attempt_remaining_ns,
    .sleep = attempt_sleep,
    .bell = attempt_bell,
    .note_program = attempt_note_program,
    .exceed_memory = attempt_exceed_memory,
    .log = attempt_log,
    .report_progress = attempt_report_progress,
    .borrow = attempt_borrow,
    .enqueue = attempt_enqueue,
    .enqueue_many = attempt_enqueue_many,
    .read_inputs = attempt_read_inputs,
    .read_step = attempt_read_step,
    .write_step = attempt_write_step,
    .leave_step = attempt_leave_step,
    .name_subject = name_subject,
    .read_module = read_module,
    .forget_module = forget_module,
};

moonq_code session_declare(struct session *session, const struct session_setup *setup, struct slice name,
                           enum task_support support, struct task **task, moonq_error *error) {
    moonq_code code = catalog_intern(setup->catalog, name, task, error);
    if (code) {
        return code;
    }
    if (rulebook_native(&setup->edition->rulebook, *task)) {
        return error_set(error, MOONQ_INVALID, "task %s is already defined by the host", text_quote(name).text);
    }
    if ((*task)->index >= session->support_count) {
        size_t count = (size_t)(*task)->index * 2 + 1;
        uint8_t *grown = realloc(session->support, count);
        if (!grown) {
            return error_no_memory(error);
        }
        memset(grown + session->support_count, TASK_ABSENT, count - session->support_count);
        session->support = grown;
        session->support_count = count;
    }
    session->support[(*task)->index] = (uint8_t)support;
    return MOONQ_OK;
}
