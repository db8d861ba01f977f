/* A map from a name to a pointer, on top of core/id_table.h. It has no lock of its own.
 *
 * A `scope` keeps equal names apart, such as the unique keys of different queues. It is only compared, and may be NULL.
 */
#ifndef MOONQ_CORE_NAME_TABLE_H
#define MOONQ_CORE_NAME_TABLE_H

#include "core/id_table.h"

#include <sys/queue.h>

/* A zeroed table is empty. One that has entries must not be moved, because they point back into it. */
struct name_table {
    struct id_table entries;
    /* Closing frees the entries in this order. In the order of the buckets, it would scatter malloc's free lists, and
     * slow whatever allocates next. */
    LIST_HEAD(, named_value) newest_first;
};

/* NULL if the name is not in the table. */
void *name_table_get(const struct name_table *table, const void *scope, const char *name);

/* Adds or replaces the name's value, which must not be NULL. The table keeps the `name` pointer, so the text must last
 * until it is removed or replaced. Only adding can fail, for lack of memory. */
bool name_table_set(struct name_table *table, const void *scope, const char *name, void *value);

/* Returns the value that the name had, or NULL. */
void *name_table_remove(struct name_table *table, const void *scope, const char *name);

/* Calls `visit` with each value, in no useful order. It must not change the table. */
void name_table_visit(const struct name_table *table, void (*visit)(void *value, void *context), void *context);

/* Empties the table, and passes each value to `free_value` unless that is NULL. */
void name_table_close(struct name_table *table, void (*free_value)(void *value));

#endif
