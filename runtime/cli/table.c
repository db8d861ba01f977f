#include "cli/table.h"

#include "cli/output.h"
#include "cli/terminal.h"

#include <locale.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { LONGEST_CELL = 2048 };

static char *printable_copy(const char *text) {
    char *copy = NULL;
    size_t size;
    FILE *stream = open_memstream(&copy, &size);
    if (stream) {
        terminal_write_printable(stream, text);
        fclose(stream);
    }
    return copy;
}

static bool make_room(struct table *table) {
    if (table->cell_count < table->capacity) {
        return true;
    }
    size_t capacity = table->capacity * 2 + MOST_COLUMNS;
    char **cells = reallocarray(table->cells, capacity, sizeof *cells);
    if (cells) {
        table->cells = cells;
        table->capacity = capacity;
    }
    return cells != NULL;
}

void table_add(struct table *table, const char *format, ...) {
    char text[LONGEST_CELL];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    char *cell = make_room(table) ? printable_copy(text) : NULL;
    if (cell) {
        table->cells[table->cell_count++] = cell;
    }
    table->failed |= !cell;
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

/* Spaces are owed until something follows them, so that no line ends in any. */
static void print_row(const struct table *table, char *const *cells, const int *widths) {
    int owed = 0;
    for (size_t column = 0; column < table->column_count; column++) {
        int padding = widths[column] - width_of(cells[column]);
        bool pads_before = table->right_aligned >> column & 1;
        owed += pads_before ? padding : 0;
        if (cells[column][0]) {
            output_print("%*s%s", owed, "", cells[column]);
            owed = 0;
        }
        owed += 2 + (pads_before ? 0 : padding);
    }
    output_line("");
}

static void print_rows(const struct table *table) {
    int widths[MOST_COLUMNS] = {0};
    for (size_t i = 0; i < table->cell_count; i++) {
        int width = width_of(table->cells[i]);
        int *widest = &widths[i % table->column_count];
        *widest = width > *widest ? width : *widest;
    }
    for (size_t i = 0; i < table->cell_count; i += table->column_count) {
        print_row(table, &table->cells[i], widths);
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
    for (size_t i = 0; i < table->cell_count; i++) {
        free(table->cells[i]);
    }
    free(table->cells);
}

bool table_finish(struct table *table) {
    if (table->failed) {
        terminal_say("out of memory");
    } else {
        print_rows_as_utf8(table);
    }
    table_discard(table);
    return !table->failed;
}
