/* Visiting only the first jobs of a state, so that the cost of a request does not grow with the store. */
#ifndef MOONQ_HTTP_SAMPLE_H
#define MOONQ_HTTP_SAMPLE_H

#include "http/handlers.h"

struct sample {
    moonq_state state;
    size_t most;
    /* Call moonq_job_retain to keep the job. */
    void (*visit)(void *context, const moonq_job *job);
    void *context;
    bool has_more; /* set if some jobs were not visited, and never cleared */
};

moonq_code sample_take(struct server_request *request, struct sample *sample);

#endif
