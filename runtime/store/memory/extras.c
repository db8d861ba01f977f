/* Making and freeing the records of struct job_extra. */
#include "store/memory/records.h"

struct job_extra *extra_ensure(struct memory_store *store, moonq_job *job) {
    struct job_extra *extra = extra_find(store, job->entry.id);
    size_t input_count = job_constraints(job) ? job_constraints(job)->after_count : 0;
    if (!extra && (extra = calloc(1, sizeof *extra + input_count * sizeof(moonq_job *)))) {
        extra->entry.id = job->entry.id;
        extra->job = job;
        extra->input_count = input_count;
        id_table_add(&store->extras, &extra->entry);
    }
    return extra;
}

void extra_clear_steps(struct job_extra *extra) {
    if (extra) {
        blob_map_close(&extra->steps);
        extra->steps = (struct blob_map){0};
        extra->step_bytes = 0;
        buffer_free(&extra->children_in_steps);
        buffer_free(&extra->plain_children);
    }
}

static void free_extra(struct job_extra *extra) {
    for (size_t i = 0; i < extra->input_count; i++) {
        job_release(extra->inputs[i]);
    }
    extra_clear_steps(extra);
    buffer_free(&extra->dependants);
    free(extra);
}

void extra_leave_blocked(struct memory_store *store, struct job_extra *extra) {
    if (extra->blocked_position > 0) {
        TAILQ_REMOVE(&store->blocked, extra, blocked_link);
        extra->blocked_position = 0;
    }
}

void extra_delete(struct memory_store *store, struct job_extra *extra) {
    extra_leave_blocked(store, extra);
    id_table_remove(&store->extras, &extra->entry);
    free_extra(extra);
}

void extras_close(struct memory_store *store) {
    for (struct id_entry *entry = id_table_next(&store->extras, NULL), *next; entry; entry = next) {
        next = id_table_next(&store->extras, entry);
        free_extra((struct job_extra *)entry);
    }
    id_table_close(&store->extras);
}
