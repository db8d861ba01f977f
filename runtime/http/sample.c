#include "http/sample.h"

/* Small pages keep few payloads in memory at once, and never occupy the store for long. */
enum { PAGE_SIZE = 100 };

moonq_code sample_take(struct server_request *request, struct sample *sample) {
    char cursor[MOONQ_CURSOR_SIZE] = "";
    moonq_filter *filter = moonq_filter_new();
    moonq_code code = filter ? moonq_filter_set(filter, "state", moonq_state_name(sample->state), &request->error)
                             : error_no_memory(&request->error);
    for (size_t scanned = 0; !code && scanned < sample->most && (scanned == 0 || cursor[0]); scanned += PAGE_SIZE) {
        const moonq_job **jobs = NULL;
        code = moonq_browse_jobs(request->runtime, filter, MOONQ_BY_STATE, cursor, PAGE_SIZE, &jobs, &request->error);
        for (size_t i = 0; !code && jobs[i]; i++) {
            sample->visit(sample->context, jobs[i]);
        }
        moonq_jobs_free(jobs);
    }
    sample->has_more |= cursor[0] != '\0';
    moonq_filter_free(filter);
    return code;
}
