/* The routes that tell of the runtime as a whole. */
#include "http/state.h"

enum { MOST_TICKS = 1000 };

moonq_code handle_stats(struct call *call) {
    bool wants_ages = false;
    moonq_stats *stats = NULL;
    char *text = NULL;
    moonq_code code = parameter_boolean(call, "ages", &wants_ages);
    code =
        code ? code : (wants_ages ? moonq_read_stats_with_ages : moonq_read_stats)(call->runtime, &stats, &call->error);
    code = code ? code : moonq_stats_json(stats, &text, &call->error);
    moonq_stats_free(stats);
    return reply_take(call, code, text);
}

static moonq_code pass_on(struct call *call, moonq_code (*report)(moonq_runtime *, char **, moonq_error *)) {
    char *text = NULL;
    moonq_code code = report(call->runtime, &text, &call->error);
    return reply_take(call, code, text);
}

moonq_code handle_info(struct call *call) {
    return pass_on(call, moonq_info_json);
}

moonq_code handle_activity(struct call *call) {
    return pass_on(call, moonq_activity_json);
}

moonq_code handle_metrics(struct call *call) {
    call->content_type = "text/plain; version=0.0.4; charset=utf-8";
    return pass_on(call, moonq_metrics_text);
}

/* The reason can name the store's address, which is not for just anyone. */
moonq_code report_health(struct call *call, moonq_code code) {
    if (!code) {
        bytes_format(&call->output, "{\"status\":\"ok\"}");
    } else if (!call->has_token) {
        call_refuse(call, 0, code, "jobs cannot be run; send the token to see why");
    }
    call->status = code ? HTTP_SERVUNAVAIL : 0;
    return code;
}

moonq_code handle_health(struct call *call) {
    return report_health(call, moonq_health(call->runtime, &call->error));
}

moonq_code handle_schedules(struct call *call) {
    const char *from = parameter_text(call, "from");
    int64_t from_ns = moonq_now(call->runtime);
    size_t count = 1;
    moonq_schedules *schedules = NULL;
    if (from && moonq_parse_time(from, &from_ns, &call->error)) {
        return call_blame(call, "from");
    }
    char *text = NULL;
    moonq_code code = parameter_count(call, "next", MOST_TICKS, &count);
    code = code ? code : moonq_read_schedules(call->runtime, &schedules, &call->error);
    code = code ? code : moonq_schedules_json(schedules, from_ns, count, &text, &call->error);
    moonq_schedules_free(schedules);
    return reply_take(call, code, text);
}
