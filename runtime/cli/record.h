/* What people are shown of a job, read from its JSON. */
#ifndef MOONQ_CLI_RECORD_H
#define MOONQ_CLI_RECORD_H

#include "moonq.h"

/* What a job lacks is NULL or 0, except that the first four are then empty. */
struct record {
    char *id;
    char *state;
    char *task;
    char *queue;
    char *tag;
    char *key;
    char *unique;
    char *note;
    char *kind;
    char *message;
    char *traceback;
    /* These three stay JSON. */
    char *payload;
    char *result;
    char *data;
    moonq_value after; /* within the text that was read */
    uint64_t attempts;
    double progress;
    int64_t enqueued_ns;
    int64_t started_ns;
    int64_t due_ns;
    int64_t finished_ns;
};

/* Returns false without memory. Close it either way. */
bool record_from_json(moonq_value text, struct record *record);
void record_close(struct record *record);

bool record_is(const struct record *record, moonq_state state);

#endif
