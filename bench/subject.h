/* moonq through its public header, with the default timeout, memory limit, metrics and `keep` in force. */
#ifndef MOONQ_BENCH_SUBJECT_H
#define MOONQ_BENCH_SUBJECT_H

#include "moonq.h"

struct subject {
    moonq_runtime *runtime;
    moonq_request *request;
    uint64_t enqueued;
};

extern moonq_error last_error;

/* Exits with the message in `last_error`, unless the code is MOONQ_OK. */
void check(moonq_code code);

/* One worker, the tasks of bench/tasks.lua and ample capacity, with `yaml` over those. */
moonq_config *usual_config(const char *yaml);
/* Frees the configuration. */
struct subject open_for_task(moonq_config *config, const char *task);
/* Submits the request so many times, and waits whenever the send buffer is full. */
void enqueue(struct subject *subject, long job_count);
uint64_t count_of(const struct subject *subject, moonq_counter counter);
/* Exits if a job was lost or has failed. */
void close_subject(struct subject *subject);

#endif
