#include "store/aliases.h"

#include <stdlib.h>

/* An alias must last for all that is in the outbox behind its put, and a while longer for a host that has kept the id.
 */
enum { ALIASES_AN_OUTBOX_PLACE = 2 };

struct alias {
    struct id_entry entry;
    struct job_id holder;
};

static void forget_oldest(struct aliases *aliases) {
    struct alias *alias = ring_pop(&aliases->in_order);
    id_table_remove(&aliases->by_id, &alias->entry);
    free(alias);
}

void aliases_note(struct aliases *aliases, const struct store_put *put, const struct settings *settings) {
    if (!put->watched || id_equals(put->id, put->job->entry.id)) {
        return;
    }
    struct alias *alias = malloc(sizeof *alias);
    if (!alias || !ring_push(&aliases->in_order, alias)) {
        free(alias);
        return;
    }
    *alias = (struct alias){{put->job->entry.id}, put->id};
    id_table_add(&aliases->by_id, &alias->entry);
    if (aliases->in_order.count > ALIASES_AN_OUTBOX_PLACE * (size_t)settings->store.outbox) {
        forget_oldest(aliases);
    }
}

void aliases_apply(const struct aliases *aliases, const moonq_job *job) {
    struct job_constraints *constraints = aliases->in_order.count > 0 ? job_constraints(job) : NULL;
    for (size_t i = 0; constraints && i < constraints->after_count; i++) {
        const struct alias *alias = (const struct alias *)id_table_find(&aliases->by_id, constraints->after[i]);
        constraints->after[i] = alias ? alias->holder : constraints->after[i];
    }
}

void aliases_close(struct aliases *aliases) {
    while (aliases->in_order.count > 0) {
        forget_oldest(aliases);
    }
    ring_free(&aliases->in_order);
    id_table_close(&aliases->by_id);
}
