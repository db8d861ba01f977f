/* moonq schedules. */
#include "cli/fields.h"
#include "cli/output.h"
#include "cli/source.h"
#include "cli/table.h"
#include "cli/terminal.h"
#include "cli/when.h"

#include <stdlib.h>
#include <string.h>

struct outlook {
    const struct source *source;
    struct table *table; /* NULL for JSON */
    int64_t from_ns;
    uint64_t count;
    /* Of the schedule that is being printed. */
    uint64_t shown;
    int64_t last_ns;
};

static void add_row(const struct outlook *outlook, moonq_value schedule) {
    static const char *const COLUMNS[] = {"name", "task", "rule", "zone"};
    for (size_t column = 0; column < sizeof COLUMNS / sizeof *COLUMNS; column++) {
        char *text = outlook->shown == 0 ? fields_text(fields_get(schedule, COLUMNS[column])) : NULL;
        table_add(outlook->table, "%s", text ? text : "");
        free(text);
    }
    table_add(outlook->table, "%s", when_local(outlook->last_ns).text);
    table_add(outlook->table, "%s", when_relative(outlook->last_ns, outlook->from_ns).text);
}

/* Returns whether the source may have left some out. */
static bool print_ticks(struct outlook *outlook, moonq_value schedule) {
    struct items ticks = fields_open(fields_get(schedule, "next"), '[');
    uint64_t shown_before = outlook->shown;
    for (moonq_value tick; items_next(&ticks, &tick); outlook->shown++) {
        outlook->last_ns = fields_time_ns(tick);
        if (outlook->table) {
            add_row(outlook, schedule);
        } else {
            char text[MOONQ_TIME_SIZE];
            output_print("%s\"%s\"", outlook->shown > 0 ? "," : "", moonq_format_time(outlook->last_ns, text));
        }
    }
    return outlook->shown < outlook->count && outlook->shown - shown_before == outlook->source->most_ticks;
}

static moonq_code read_page(const struct outlook *outlook, char **page, struct items *schedules, moonq_error *error) {
    const struct source *source = outlook->source;
    uint64_t count = outlook->count - outlook->shown;
    count = count < source->most_ticks ? count : source->most_ticks;
    moonq_code code = source->read_schedules(source->state, outlook->last_ns, count, page, error);
    *schedules = fields_open(fields_get(moonq_json(code ? "" : *page), "schedules"), '[');
    return code;
}

static bool has_name(moonq_value schedule, moonq_value name) {
    moonq_value own = fields_get(schedule, "name");
    return own.size == name.size && memcmp(own.data, name.data, name.size) == 0;
}

static moonq_code print_later_ticks(struct outlook *outlook, moonq_value name, moonq_error *error) {
    moonq_code code = MOONQ_OK;
    for (bool has_more = true; has_more;) {
        char *page = NULL;
        struct items schedules;
        code = read_page(outlook, &page, &schedules, error);
        has_more = false;
        for (moonq_value schedule; items_next(&schedules, &schedule);) {
            has_more |= has_name(schedule, name) && print_ticks(outlook, schedule);
        }
        free(page);
    }
    return code;
}

static moonq_code print_schedule(struct outlook outlook, moonq_value schedule, moonq_error *error) {
    moonq_value name = fields_get(schedule, "name");
    if (!outlook.table) {
        output_print("{\"name\":%.*s,\"next\":[", (int)name.size, (const char *)name.data);
    }
    moonq_code code = print_ticks(&outlook, schedule) ? print_later_ticks(&outlook, name, error) : MOONQ_OK;
    if (!outlook.table) {
        output_line("]}");
    }
    return code;
}

int command_schedules(const struct arguments *arguments, const struct source *source) {
    static const char *const HEADINGS[] = {"SCHEDULE", "TASK", "RULE", "ZONE", "NEXT", ""};
    struct table table = {sizeof HEADINGS / sizeof *HEADINGS};
    int64_t from_ns = arguments->from ? arguments->from_ns : when_now_ns();
    const struct outlook outlook = {source, arguments->json ? NULL : &table, from_ns,
                                    arguments->next > 0 ? arguments->next : 1, .last_ns = from_ns};
    char *page = NULL;
    struct items schedules;
    moonq_error error;
    moonq_code code = read_page(&outlook, &page, &schedules, &error);
    if (!code && schedules.is_over) {
        terminal_say("the configuration has no schedules");
    } else if (outlook.table) {
        table_add_row(&table, HEADINGS);
    }
    for (moonq_value schedule; !code && items_next(&schedules, &schedule);) {
        code = print_schedule(outlook, schedule, &error);
    }
    free(page);
    if (code) {
        table_discard(&table);
        return (int)explain_failure(&error);
    }
    return table_finish(&table) ? STATUS_OK : STATUS_FAILED;
}
