#include "cli/terminal/table.h"

#include "base/calendar.h"
#include "base/text.h"
#include "cli/terminal/output.h"
#include "cli/terminal/terminal.h"

#include <inttypes.h>
#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wchar.h>

enum { LONGEST_CELL = 2048 };

void table_add(struct table *table, const char *format, ...) {
    char text[LONGEST_CELL];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    struct buffer cell = {0};
    text_append_printable(&cell, slice_of(text));
    if (!buffer_text(&cell) || !ring_push(&table->cells, cell.data)) {
        buffer_free(&cell);
        table->failed = true;
    }
}

void table_add_row(struct table *table, const char *const *cells) {
    for (size_t column = 0; column < table->column_count; column++) {
        table_add(table, "%s", cells[column]);
    }
}

static int width_of(const char *text) {
    wchar_t wide[LONGEST_CELL];
    size_t length = mbstowcs(wide, text, LONGEST_CELL);
    int width = length < LONGEST_CELL ? wcswidth(wide, length) : -1;
    return width >= 0 ? width : (int)strlen(text);
}

/* Padding is printed only once a cell follows it, so that no line ends in spaces. */
static void print_row(const struct table *table, size_t first_cell, const int *widths) {
    int spaces = 0;
    for (size_t column = 0; column < table->column_count; column++) {
        const char *cell = ring_at(&table->cells, first_cell + column);
        int padding = widths[column] - width_of(cell);
        bool pads_before = table->right_aligned >> column & 1;
        spaces += pads_before ? padding : 0;
        if (*cell) {
            output_print("%*s%s", spaces, "", cell);
            spaces = 0;
        }
        spaces += 2 + (pads_before ? 0 : padding);
    }
    output_line("");
}

static void print_rows(const struct table *table) {
    int widths[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < table->cells.count; i++) {
        int width = width_of(ring_at(&table->cells, i));
        int *widest = &widths[i % table->column_count];
        *widest = width > *widest ? width : *widest;
    }
    for (size_t i = 0; i < table->cells.count; i += table->column_count) {
        print_row(table, i, widths);
    }
}

/* Names are UTF-8 whatever the user's locale. If the system lacks this one, each byte counts as a column. */
static void print_rows_as_utf8(const struct table *table) {
    locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    locale_t original = uselocale(utf8);
    print_rows(table);
    uselocale(original);
    if (utf8) {
        freelocale(utf8);
    }
}

void table_discard(struct table *table) {
    for (size_t i = 0; i < table->cells.count; i++) {
        free(ring_at(&table->cells, i));
    }
    ring_free(&table->cells);
}

bool table_finish(struct table *table) {
    if (table->failed) {
        terminal_message("out of memory");
    } else {
        print_rows_as_utf8(table);
    }
    table_discard(table);
    return !table->failed;
}

/* ---- Times ---- */

int64_t wall_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * MOONQ_SECOND + now.tv_nsec;
}

struct time_text time_format_relative(int64_t time_ns, int64_t now_ns) {
    static const struct {
        int64_t seconds;
        char letter;
    } UNITS[] = {{SECONDS_PER_DAY, 'd'}, {SECONDS_PER_HOUR, 'h'}, {SECONDS_PER_MINUTE, 'm'}, {1, 's'}};
    int64_t seconds = imaxabs(time_ns - now_ns) / MOONQ_SECOND;
    size_t unit = 0;
    while (UNITS[unit].seconds > 1 && seconds < 2 * UNITS[unit].seconds) {
        unit++;
    }
    struct time_text result;
    snprintf(result.text, sizeof result.text, time_ns > now_ns ? "in %" PRId64 "%c" : "%" PRId64 "%c ago",
             (seconds + UNITS[unit].seconds / 2) / UNITS[unit].seconds, UNITS[unit].letter);
    return result;
}

struct time_text time_format_local(int64_t time_ns) {
    struct tm parts;
    struct time_text result = {""};
    strftime(result.text, sizeof result.text, "%Y-%m-%d %H:%M:%S %Z",
             localtime_r(&(time_t){time_ns / MOONQ_SECOND}, &parts));
    return result;
}
