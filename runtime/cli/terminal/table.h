/* Aligned columns for people. Control characters in a cell are made harmless. */
#ifndef MOONQ_CLI_TERMINAL_TABLE_H
#define MOONQ_CLI_TERMINAL_TABLE_H

#include "base/error.h"
#include "base/ring.h"

#include <stdbool.h>
#include <stddef.h>

enum { MOST_COLUMNS = 12 };

/* Set the first two, and leave the rest zero. */
struct table {
    size_t column_count;
    unsigned right_aligned; /* a bit for each column */
    struct ring cells;      /* of text */
    bool failed;
};

/* Adds the next cell. Rows fill from the left. */
void table_add(struct table *table, const char *format, ...) PRINTF_LIKE(2);
void table_add_row(struct table *table, const char *const *cells);

/* Prints the table and frees it. If memory has run out, prints a message instead and returns false. */
bool table_finish(struct table *table);
void table_discard(struct table *table);

#endif
