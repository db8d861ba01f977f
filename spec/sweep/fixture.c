#include "fixture.h"

#include "expect.h"
#include "faults.h"

#include <errno.h>
#include <string.h>

enum { MOST_TEXTS = 16, LONGEST_TEXT = 2048 };

const struct fixture *fixture;
moonq_runtime *runtime;
moonq_error failure;

static struct reference {
    const char *name;
    char text[LONGEST_TEXT];
} references[MOST_TEXTS];

/* Lua raises the same error for a shortage as for a mistake, so any failure to load a script is MOONQ_INVALID. */
static bool is_shortage_in_script(const char *message) {
    return strstr(message, "needs more than limits.memory") ||
           (strstr(message, ".lua:") && (strstr(message, " memory") || strstr(message, strerror(EMFILE))));
}

static bool is_shortage(moonq_code code) {
    if (code == MOONQ_INVALID) {
        return is_shortage_in_script(failure.message);
    }
    return code == MOONQ_NO_MEMORY || code == MOONQ_UNAVAILABLE || (code == MOONQ_UNKNOWN && fixture->is_durable);
}

bool fixture_check(moonq_code code, const char *call) {
    bool is_excused = faults_were_injected() || (fixture->is_durable && code != MOONQ_NO_MEMORY);
    if (code && !(is_shortage(code) && is_excused && failure.code == code && failure.message[0])) {
        FAIL("%s gave %s: %s", call, moonq_code_name(code), failure.code ? failure.message : "no message");
    }
    return !code;
}

bool fixture_check_allocated(const void *object) {
    EXPECT(object || faults_were_injected());
    return object;
}

void fixture_pause(void) {
    usleep(5000);
}

void fixture_compare(const char *name, char *text) {
    struct reference *reference = references;
    while (reference->name && strcmp(reference->name, name) != 0) {
        reference++;
        EXPECT(reference < references + MOST_TEXTS);
    }
    if (!reference->name) {
        reference->name = name;
        EXPECT(snprintf(reference->text, LONGEST_TEXT, "%s", text) < LONGEST_TEXT);
    }
    if (strcmp(reference->text, text) != 0) {
        FAIL("%s is %s, not %s", name, text, reference->text);
    }
    free(text);
}

static void take_log(void *user, moonq_level level, const char *entry) {
    (void)user;
    (void)level;
    EXPECT(entry[0]);
    if (getenv("SWEEP_LOG")) {
        fprintf(stderr, "%s\n", entry);
    }
}

static void run_native(void *user, moonq_context *context) {
    (void)user;
    moonq_error error;
    moonq_context_progress(context, 0.5, "half");
    if (moonq_context_save_step(context, "only", moonq_json("[1]"), &error)) {
        moonq_context_fail(context, error.message, MOONQ_CONFIGURED);
    } else {
        moonq_context_succeed(context, moonq_json("{\"native\": true}"), NULL);
    }
}

moonq_config *fixture_configure(const char *yaml) {
    static const char SOURCE[] = "return { inline = function() return 'inline' end }";
    moonq_config *config = moonq_config_new();
    if (fixture_check_allocated(config) &&
        TRY(moonq_config_add_file(config, "spec/sweep/project/moonq.yaml", &failure)) &&
        TRY(moonq_config_add_yaml(config, "fixture", fixture->yaml, &failure)) &&
        TRY(moonq_config_add_yaml(config, "phase", yaml, &failure)) &&
        TRY(moonq_config_set(config, "limits.memory", "64MiB", &failure)) &&
        TRY(moonq_config_add_script_source(config, "inline.lua", SOURCE, sizeof SOURCE - 1, &failure)) &&
        TRY(moonq_config_add_task(config, "native", run_native, NULL, &failure)) &&
        (!fixture->configure || fixture->configure(config))) {
        moonq_config_set_logger(config, take_log, NULL);
        return config;
    }
    moonq_config_free(config);
    return NULL;
}

bool fixture_try_open(const char *yaml) {
    moonq_config *config = fixture_configure(yaml);
    bool is_open = config && TRY(moonq_open(config, &runtime, &failure));
    moonq_config_free(config);
    EXPECT(is_open == (runtime != NULL));
    return is_open;
}

void fixture_open(const char *yaml) {
    while (!fixture_try_open(yaml)) {
        fixture_pause();
    }
}
