#include "core/config.h"
#include "host.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { LINE_SIZE = 100000, FLOOD_LINES = 200 };

/* A logger that can be made slow, or held. It checks that numbered lines come in order. */
struct reader {
    atomic_bool is_held;
    atomic_int calls_begun;
    atomic_int calls_ended;
    int64_t pause_ns;
    long last_line;
    atomic_long lines;
    atomic_long failures;
    atomic_long dropped;
    int offers;
    int offers_taken;
};

static void pause_for(int64_t duration_ns) {
    nanosleep(&(struct timespec){.tv_nsec = duration_ns}, NULL);
}

static void read_entry(void *user, moonq_level level, const char *entry) {
    (void)level;
    struct reader *reader = user;
    reader->calls_begun++;
    do {
        pause_for(reader->is_held ? MOONQ_MILLISECOND : reader->pause_ns);
    } while (reader->is_held);
    const char *line = strstr(entry, " line ");
    const char *dropped = strstr(entry, " dropped=");
    if (line) {
        long number = strtol(line + strlen(" line "), NULL, 10);
        CHECK(number > reader->last_line);
        reader->last_line = number;
        reader->lines++;
    }
    reader->dropped += dropped ? strtol(dropped + strlen(" dropped="), NULL, 10) : 0;
    reader->failures += strstr(entry, "job failed") != NULL;
    reader->calls_ended++;
}

static bool read_most_entries(void *user, moonq_level level, const char *entry) {
    struct reader *reader = user;
    if (++reader->offers % 3 == 0) {
        return false;
    }
    reader->offers_taken++;
    read_entry(user, level, entry);
    return true;
}

static void flood(void *user, moonq_context *context) {
    (void)user;
    char *line = malloc(LINE_SIZE);
    CHECK(line);
    for (int number = 1; number <= FLOOD_LINES; number++) {
        snprintf(line, LINE_SIZE, "line %-*d", LINE_SIZE - 10, number);
        moonq_context_log(context, MOONQ_LOG_ERROR, line);
    }
    free(line);
}

static void give_up(void *user, moonq_context *context) {
    (void)user;
    moonq_context_fatal(context, "on purpose");
}

static moonq_config *config_with(struct reader *reader) {
    static const char SCRIPT[] = "return { babble = function(ctx) while true do ctx:log('error', 'more') end end }";
    moonq_config *config = host_config("");
    CHECK_OK(moonq_config_add_task(config, "flood", flood, NULL, &failure));
    CHECK_OK(moonq_config_add_task(config, "give_up", give_up, NULL, &failure));
    CHECK_OK(moonq_config_add_script_source(config, "babble.lua", SCRIPT, sizeof SCRIPT - 1, &failure));
    moonq_config_set_logger(config, read_entry, reader);
    return config;
}

static moonq_runtime *open_with(struct reader *reader) {
    return host_open(config_with(reader));
}

static moonq_kind run(moonq_runtime *runtime, const char *entry) {
    moonq_future *future = host_submit(runtime, entry);
    moonq_kind kind = moonq_job_error_kind(host_outcome(future));
    moonq_future_release(future);
    return kind;
}

TEST(gives_a_slow_logger_every_entry_in_order) {
    struct reader reader = {.pause_ns = MOONQ_MILLISECOND};
    moonq_runtime *runtime = open_with(&reader);
    CHECK_EQUAL(MOONQ_KIND_NONE, run(runtime, "{'task': 'flood'}"));
    moonq_request *request = moonq_request_new();
    host_read_entry(request, "{'task': 'give_up'}");
    for (int i = 0; i < 200; i++) {
        CHECK_OK(moonq_enqueue(runtime, request, NULL, &failure));
    }
    moonq_request_free(request);
    CHECK_OK(moonq_close(runtime, PATIENCE, &failure));
    CHECK_EQUAL(FLOOD_LINES, reader.lines);
    CHECK_EQUAL(200, reader.failures);
    CHECK_EQUAL(0, reader.dropped);
    moonq_free(runtime);
}

TEST(gives_the_logger_what_the_nonblocking_logger_refuses) {
    struct reader reader = {0};
    moonq_config *config = config_with(&reader);
    config->host.nonblocking_logger = read_most_entries;
    moonq_runtime *runtime = host_open(config);
    CHECK_EQUAL(MOONQ_KIND_NONE, run(runtime, "{'task': 'flood'}"));
    CHECK_OK(moonq_close(runtime, PATIENCE, &failure));
    CHECK(reader.offers_taken > 0 && reader.offers_taken < reader.offers);
    CHECK_EQUAL(FLOOD_LINES, reader.lines);
    moonq_free(runtime);
}

TEST(counts_what_it_drops_while_the_logger_is_blocked) {
    struct reader reader = {.is_held = true};
    moonq_runtime *runtime = open_with(&reader);
    CHECK_EQUAL(MOONQ_KIND_NONE, run(runtime, "{'task': 'flood'}"));
    reader.is_held = false;
    CHECK_OK(moonq_close(runtime, PATIENCE, &failure));
    CHECK(reader.lines > 0 && reader.dropped > 0);
    CHECK_EQUAL(FLOOD_LINES, reader.lines + reader.dropped);
    moonq_free(runtime);
}

TEST(stops_tasks_and_closes_while_the_logger_is_blocked) {
    static struct reader reader = {.is_held = true};
    moonq_runtime *runtime = open_with(&reader);
    moonq_log(runtime, MOONQ_LOG_ERROR, "from the host");
    CHECK_EQUAL(MOONQ_KIND_TIMEOUT, run(runtime, "{'task': 'babble', 'timeout': '50ms'}"));
    CHECK_EQUAL(MOONQ_TIMEOUT, moonq_close(runtime, 0, &failure));
    CHECK(strstr(failure.message, "logger"));
    moonq_free(runtime);
    reader.is_held = false;
    while (reader.calls_ended == 0) {
        pause_for(MOONQ_MILLISECOND);
    }
    CHECK_EQUAL(1, reader.calls_begun);
}
