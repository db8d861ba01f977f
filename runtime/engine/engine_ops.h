/* What a session asks of the engine. In a child process, each is a message to the parent. */
#ifndef MOONQ_ENGINE_ENGINE_OPS_H
#define MOONQ_ENGINE_ENGINE_OPS_H

#include "engine/attempt.h"

struct instance_setup;

struct engine_ops {
    /* See attempt.h. */
    enum stop_reason (*stop_reason)(struct attempt *attempt);
    enum stop_reason (*notice)(struct attempt *attempt);
    int64_t (*remaining_ns)(struct attempt *attempt);
    enum stop_reason (*sleep)(struct attempt *attempt, int64_t duration_ns);
    int (*wakeup)(struct attempt *attempt);
    void (*note_program)(struct attempt *attempt, pid_t program);
    void (*exceed_memory)(struct attempt *attempt);
    void (*log)(struct attempt *attempt, struct log_entry entry);
    void (*report_progress)(struct attempt *attempt, double fraction, struct slice note);
    moonq_code (*get_shared)(struct attempt *attempt, const char *name, struct slice *bytes, moonq_error *error);
    moonq_code (*enqueue)(struct attempt *attempt, const moonq_request *request, struct job_id *id, moonq_error *error);
    moonq_code (*enqueue_many)(struct attempt *attempt, const moonq_request *const *requests, size_t count,
                               char (*ids)[MOONQ_ID_SIZE], moonq_error *error);
    moonq_code (*read_inputs)(struct attempt *attempt, struct buffer *inputs, moonq_error *error);
    moonq_code (*read_step)(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error);
    moonq_code (*write_step)(struct attempt *attempt, const char *name, struct buffer *value, moonq_error *error);
    void (*leave_step)(struct attempt *attempt, const char *name);

    /* Says which script is being loaded. Any other name means none. */
    void (*set_current_script)(const struct instance_setup *setup, const char *script);
    /* See edition.h. */
    moonq_code (*read_module)(const struct instance_setup *setup, const char *path, struct buffer *text,
                              moonq_error *error);
    void (*forget_module)(const struct instance_setup *setup, const char *path);
};

extern const struct engine_ops ENGINE_OPS;

#endif
