/* Listing jobs, and orders about jobs and queues. */
#include "http/state.h"

#include <stdio.h>
#include <string.h>

enum { USUAL_PAGE = 100, LARGEST_PAGE = 1000 };

struct page_wish {
    moonq_order order;
    size_t limit;
    char cursor[MOONQ_CURSOR_SIZE];
};

static moonq_code read_page_wish(struct call *call, struct page_wish *wish) {
    const char *order = parameter_text(call, "order");
    const char *cursor = parameter_text(call, "cursor");
    *wish = (struct page_wish){order && strcmp(order, "age") == 0 ? MOONQ_BY_AGE : MOONQ_BY_STATE, USUAL_PAGE};
    snprintf(wish->cursor, sizeof wish->cursor, "%s", cursor ? cursor : "");
    if (order && wish->order != MOONQ_BY_AGE && strcmp(order, "state") != 0) {
        return call_refuse(call, 0, MOONQ_INVALID, "order is state or age");
    }
    return parameter_count(call, "limit", LARGEST_PAGE, &wish->limit);
}

static moonq_code write_page(struct call *call, const moonq_job **jobs, const char *cursor) {
    moonq_code code = MOONQ_OK;
    bytes_format(&call->output, "{\"cursor\":");
    reply_string(call, cursor[0] ? cursor : NULL);
    bytes_format(&call->output, ",\"jobs\":[");
    for (size_t i = 0; jobs[i] && !code; i++) {
        bytes_append(&call->output, ",", i > 0);
        code = reply_job(call, jobs[i]);
    }
    bytes_format(&call->output, "]}");
    return code;
}

moonq_code handle_list(struct call *call) {
    struct page_wish wish;
    moonq_filter *filter = NULL;
    const moonq_job **jobs = NULL;
    bool failed = read_page_wish(call, &wish) || parameters_filter(call, &filter, &(size_t){0}) ||
                  moonq_browse_jobs(call->runtime, filter, wish.order, wish.cursor, wish.limit, &jobs, &call->error) ||
                  write_page(call, jobs, wish.cursor);
    moonq_jobs_free(jobs);
    moonq_filter_free(filter);
    return failed ? call->error.code : MOONQ_OK;
}

moonq_code handle_find(struct call *call) {
    const moonq_job *job = NULL;
    moonq_code code = moonq_read_job(call->runtime, call->subject, &job, &call->error);
    code = code ? code : reply_job(call, job);
    moonq_job_release(job);
    return code;
}

/* ---- Orders ---- */

struct order {
    const char *outcome;
    moonq_code (*for_one)(moonq_runtime *runtime, const char *id, moonq_error *error);
    moonq_code (*for_matching)(moonq_runtime *runtime, const moonq_filter *filter, size_t *count, moonq_error *error);
};

static moonq_code order_matching(struct call *call, const struct order *order, size_t *count) {
    moonq_filter *filter = NULL;
    size_t key_count = 0;
    bool takes_all = false;
    moonq_code code = parameter_boolean(call, "all", &takes_all);
    code = code ? code : parameters_filter(call, &filter, &key_count);
    if (!code && key_count == 0 && !takes_all) {
        code = call_refuse(call, 0, MOONQ_INVALID, "give a filter such as ?queue=NAME, or ?all=true for every job");
    }
    code = code ? code : order->for_matching(call->runtime, filter, count, &call->error);
    moonq_filter_free(filter);
    return code;
}

static moonq_code carry_out(struct call *call, const struct order *order) {
    size_t count = 1;
    moonq_code code = call->subject ? order->for_one(call->runtime, call->subject, &call->error)
                                    : order_matching(call, order, &count);
    if (!code) {
        bytes_format(&call->output, "{\"%s\":%zu}", order->outcome, count);
    }
    return code;
}

moonq_code handle_retry(struct call *call) {
    return carry_out(call, &(struct order){"retried", moonq_retry, moonq_retry_matching});
}

moonq_code handle_cancel(struct call *call) {
    return carry_out(call, &(struct order){"cancelled", moonq_cancel, moonq_cancel_matching});
}

moonq_code handle_purge(struct call *call) {
    return carry_out(call, &(struct order){"purged", moonq_purge, moonq_purge_matching});
}

static moonq_code set_paused(struct call *call, bool pauses) {
    moonq_code code = (pauses ? moonq_pause : moonq_resume)(call->runtime, call->subject, &call->error);
    if (code) {
        /* All that can be invalid is the queue, which is part of the path. */
        return code == MOONQ_INVALID ? MOONQ_NOT_FOUND : code;
    }
    bytes_format(&call->output, "{\"paused\":%s,\"queue\":", pauses ? "true" : "false");
    reply_string(call, call->subject);
    bytes_format(&call->output, "}");
    return MOONQ_OK;
}

moonq_code handle_pause(struct call *call) {
    return set_paused(call, true);
}

moonq_code handle_resume(struct call *call) {
    return set_paused(call, false);
}
