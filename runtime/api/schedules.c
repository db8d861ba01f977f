/* Listing the schedules and their ticks. */
#include "api/api.h"
#include "base/units.h"
#include "value/json.h"

#include <stdio.h>
#include <stdlib.h>

struct moonq_schedules {
    struct generation *generation;
    char periods[][sizeof "every " + sizeof(struct unit_text)];
};

static const struct schedule *schedule_at(const moonq_schedules *schedules, size_t index) {
    const struct ring *all = schedules ? &schedules->generation->settings->schedules : NULL;
    return all && index < all->count ? ring_at(all, index) : NULL;
}

moonq_code moonq_read_schedules(moonq_runtime *runtime, moonq_schedules **schedules, moonq_error *error) {
    REQUIRE_OPEN(runtime);
    REQUIRE(schedules);
    struct generation *generation = env_retain_generation(&runtime->engine->env);
    moonq_schedules *read = malloc(sizeof *read + generation->settings->schedules.count * sizeof *read->periods);
    *schedules = read;
    if (!read) {
        generation_release(generation);
        return error_no_memory(error);
    }
    read->generation = generation;
    for (size_t i = 0; i < generation->settings->schedules.count; i++) {
        const struct schedule *schedule = ring_at(&generation->settings->schedules, i);
        snprintf(read->periods[i], sizeof *read->periods, "every %s", duration_format(schedule->every_ns).text);
    }
    return MOONQ_OK;
}

void moonq_schedules_free(moonq_schedules *schedules) {
    if (schedules) {
        generation_release(schedules->generation);
        free(schedules);
    }
}

const char *moonq_schedule_name(const moonq_schedules *schedules, size_t index) {
    const struct schedule *schedule = schedule_at(schedules, index);
    return schedule ? schedule->name : NULL;
}

const char *moonq_schedule_task(const moonq_schedules *schedules, size_t index) {
    const struct schedule *schedule = schedule_at(schedules, index);
    return schedule ? schedule->task : NULL;
}

const char *moonq_schedule_rule(const moonq_schedules *schedules, size_t index) {
    const struct schedule *schedule = schedule_at(schedules, index);
    if (!schedule) {
        return NULL;
    }
    return schedule->cron_text ? schedule->cron_text : schedules->periods[index];
}

const char *moonq_schedule_zone(const moonq_schedules *schedules, size_t index) {
    const struct schedule *schedule = schedule_at(schedules, index);
    return schedule ? schedule->time_zone_name : NULL;
}

int64_t moonq_schedule_next(const moonq_schedules *schedules, size_t index, int64_t after_ns) {
    const struct schedule *schedule = schedule_at(schedules, index);
    return schedule ? schedule_next_ns(schedule, max_i64(after_ns, 0)) : MOONQ_FOREVER;
}

static void write_ticks(struct buffer *output, const moonq_schedules *schedules, size_t index, int64_t after_ns,
                        size_t count) {
    int64_t tick_ns = moonq_schedule_next(schedules, index, after_ns);
    for (size_t i = 0; i < count && tick_ns != MOONQ_FOREVER && !output->failed; i++) {
        char tick[MOONQ_TIME_SIZE];
        buffer_format(output, "%s\"%s\"", i > 0 ? "," : "", moonq_format_time(tick_ns, tick));
        tick_ns = moonq_schedule_next(schedules, index, tick_ns);
    }
}

static moonq_code write_text(struct buffer *output, const char *before, const char *text, moonq_error *error) {
    msgpack_object string = value_text(text);
    buffer_append_text(output, before);
    return json_write(output, &string, error);
}

/* The ticks are written as they are found, because a tree of them all could be large. */
static moonq_code write_schedule(struct buffer *output, const moonq_schedules *schedules, size_t index,
                                 int64_t after_ns, size_t tick_count, moonq_error *error) {
    moonq_code code = write_text(output, "{\"name\":", moonq_schedule_name(schedules, index), error);
    buffer_append_text(output, ",\"next\":[");
    write_ticks(output, schedules, index, after_ns, tick_count);
    code = code ? code : write_text(output, "],\"rule\":", moonq_schedule_rule(schedules, index), error);
    code = code ? code : write_text(output, ",\"task\":", moonq_schedule_task(schedules, index), error);
    code = code ? code : write_text(output, ",\"zone\":", moonq_schedule_zone(schedules, index), error);
    buffer_append_byte(output, '}');
    return code;
}

moonq_code moonq_schedules_json(const moonq_schedules *schedules, int64_t after_ns, size_t tick_count, char **text,
                                moonq_error *error) {
    REQUIRE(schedules);
    REQUIRE(text);
    *text = NULL;
    struct buffer output = {0};
    moonq_code code = MOONQ_OK;
    buffer_append_text(&output, "{\"schedules\":[");
    for (size_t i = 0; schedule_at(schedules, i) && !code; i++) {
        buffer_append_text(&output, i > 0 ? "," : "");
        code = write_schedule(&output, schedules, i, after_ns, tick_count, error);
    }
    buffer_append_text(&output, "]}");
    code = code ? code : buffer_take(&output, text, error);
    buffer_free(&output);
    return code;
}
