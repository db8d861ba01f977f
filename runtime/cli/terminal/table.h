/* Output for people: aligned columns, and times. Control characters in a cell are made harmless. */
#ifndef MOONQ_CLI_TERMINAL_TABLE_H
#define MOONQ_CLI_TERMINAL_TABLE_H

#include "base/error.h"
#include "base/ring.h"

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

struct time_text {
    char text[96];
};

int64_t wall_time_ns(void);

/* "3m ago" or "in 2h", in the largest unit of which there are at least two. */
struct time_text time_format_relative(int64_t time_ns, int64_t now_ns);
/* In the user's time zone. */
struct time_text time_format_local(int64_t time_ns);

#endif
