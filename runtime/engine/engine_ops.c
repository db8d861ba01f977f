#include "engine/engine_ops.h"

#include "base/text.h"
#include "engine/executor.h"

#include <stdlib.h>

static void set_current_script(const struct instance_setup *setup, const char *name) {
    const struct script_source *script = settings_find(&setup->settings->scripts, name);
    atomic_store(&setup->attempt->subject, script ? script->name : NULL);
}

/* A path that holds nothing is worth watching only while the scripts load. A task could ask for any number of them. */
static moonq_code read_module(const struct instance_setup *setup, const char *path, struct buffer *text,
                              moonq_error *error) {
    generation_watch_module(setup->generation, path, setup->watch_list, !setup->attempt->job);
    return generation_read_module(setup->generation, path, text, error);
}

static void forget_module(const struct instance_setup *setup, const char *path) {
    generation_forget_module(setup->generation, path);
}

const struct engine_ops ENGINE_OPS = {
    .stop_reason = attempt_stop_reason,
    .notice = attempt_stop_warning,
    .remaining_ns = attempt_remaining_ns,
    .sleep = attempt_sleep,
    .wakeup = attempt_wakeup,
    .note_program = attempt_note_program,
    .exceed_memory = attempt_exceed_memory,
    .log = attempt_log,
    .report_progress = attempt_report_progress,
    .get_shared = attempt_get_shared,
    .enqueue = attempt_enqueue,
    .enqueue_many = attempt_enqueue_many,
    .read_inputs = attempt_read_inputs,
    .read_step = attempt_read_step,
    .write_step = attempt_write_step,
    .leave_step = attempt_leave_step,
    .set_current_script = set_current_script,
    .read_module = read_module,
    .forget_module = forget_module,
};

moonq_code instance_declare(struct instance *instance, const struct instance_setup *setup, struct slice name,
                            enum task_support support, struct task **task, moonq_error *error) {
    moonq_code code = catalog_intern(setup->catalog, name, task, error);
    if (code) {
        return code;
    }
    if (policy_table_native(&setup->generation->policy_table, *task)) {
        return error_set(error, MOONQ_INVALID, "task %s is already defined by the host", text_quote(name).text);
    }
    if ((*task)->index >= instance->support_count) {
        size_t count = (size_t)(*task)->index * 2 + 1;
        uint8_t *grown = realloc(instance->support, count);
        if (!grown) {
            return error_no_memory(error);
        }
        memset(grown + instance->support_count, TASK_ABSENT, count - instance->support_count);
        instance->support = grown;
        instance->support_count = count;
    }
    instance->support[(*task)->index] = (uint8_t)support;
    return MOONQ_OK;
}
