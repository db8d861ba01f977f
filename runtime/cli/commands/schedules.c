/* moonq schedules. */
#include "cli/client/fields.h"
#include "cli/commands/commands.h"
#include "cli/terminal/output.h"
#include "cli/terminal/table.h"
#include "cli/terminal/terminal.h"

#include <stdlib.h>

struct preview {
    const struct client *client;
    struct table *table; /* NULL for JSON */
    int64_t from_ns;
    uint64_t count;
    /* Of the schedule that is being printed. */
    uint64_t shown;
    int64_t last_ns;
};

static void add_row(const struct preview *preview, moonq_value schedule) {
    static const char *const COLUMNS[] = {"name", "task", "rule", "zone"};
    for (size_t column = 0; column < sizeof COLUMNS / sizeof *COLUMNS; column++) {
        char *text = preview->shown == 0 ? fields_text(fields_get(schedule, COLUMNS[column])) : NULL;
        table_add(preview->table, "%s", text ? text : "");
        free(text);
    }
    table_add(preview->table, "%s", time_format_local(preview->last_ns).text);
    table_add(preview->table, "%s", time_format_relative(preview->last_ns, preview->from_ns).text);
}

/* Returns whether more ticks are wanted than this page could hold. */
static bool print_ticks(struct preview *preview, moonq_value schedule) {
    struct json_iter ticks = fields_open(fields_get(schedule, "next"), '[');
    uint64_t shown_before = preview->shown;
    for (moonq_value tick; json_iter_next(&ticks, &tick); preview->shown++) {
        preview->last_ns = fields_time_ns(tick);
        if (preview->table) {
            add_row(preview, schedule);
        } else {
            char text[MOONQ_TIME_SIZE];
            output_print("%s\"%s\"", preview->shown > 0 ? "," : "", moonq_format_time(preview->last_ns, text));
        }
    }
    return preview->shown < preview->count && preview->shown - shown_before == preview->client->most_ticks;
}

static moonq_code read_page(const struct preview *preview, char **page, struct json_iter *schedules,
                            moonq_error *error) {
    const struct client *client = preview->client;
    uint64_t count = preview->count - preview->shown;
    count = count < client->most_ticks ? count : client->most_ticks;
    moonq_code code = client->read_schedules(client->state, preview->last_ns, count, page, error);
    *schedules = fields_open(fields_get(moonq_json(code ? "" : *page), "schedules"), '[');
    return code;
}

static moonq_code print_later_ticks(struct preview *preview, moonq_value name, moonq_error *error) {
    moonq_code code = MOONQ_OK;
    for (bool has_more = true; has_more;) {
        char *page = NULL;
        struct json_iter schedules;
        code = read_page(preview, &page, &schedules, error);
        has_more = false;
        for (moonq_value schedule; json_iter_next(&schedules, &schedule);) {
            has_more |= fields_equal(fields_get(schedule, "name"), name) && print_ticks(preview, schedule);
        }
        free(page);
    }
    return code;
}

static moonq_code print_schedule(struct preview preview, moonq_value schedule, moonq_error *error) {
    moonq_value name = fields_get(schedule, "name");
    if (!preview.table) {
        output_print("{\"name\":%.*s,\"next\":[", (int)name.size, (const char *)name.data);
    }
    moonq_code code = print_ticks(&preview, schedule) ? print_later_ticks(&preview, name, error) : MOONQ_OK;
    if (!preview.table) {
        output_line("]}");
    }
    return code;
}

int command_schedules(const struct arguments *arguments, const struct client *client) {
    static const char *const HEADINGS[] = {"SCHEDULE", "TASK", "RULE", "ZONE", "NEXT", ""};
    struct table table = {sizeof HEADINGS / sizeof *HEADINGS};
    int64_t from_ns = arguments->from ? arguments->from_ns : wall_time_ns();
    const struct preview preview = {client, arguments->json ? NULL : &table, from_ns,
                                    arguments->next > 0 ? arguments->next : 1, .last_ns = from_ns};
    char *page = NULL;
    struct json_iter schedules;
    moonq_error error;
    moonq_code code = read_page(&preview, &page, &schedules, &error);
    if (!code && schedules.is_over) {
        terminal_message("the configuration has no schedules");
    } else if (preview.table) {
        table_add_row(&table, HEADINGS);
    }
    for (moonq_value schedule; !code && json_iter_next(&schedules, &schedule);) {
        code = print_schedule(preview, schedule, &error);
    }
    free(page);
    if (code) {
        table_discard(&table);
        return (int)report_failure(&error);
    }
    return table_finish(&table) ? STATUS_OK : STATUS_FAILED;
}
