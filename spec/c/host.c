#include "host.h"

#include <sched.h>
#include <stdlib.h>

moonq_config *host_config(const char *yaml) {
    moonq_config *config = moonq_config_new();
    CHECK_OK(moonq_config_add_yaml(config, "base", "{workers: 1, log: {level: error}}", &failure));
    CHECK_OK(moonq_config_add_script(config, "spec/c/tasks.lua", &failure));
    CHECK_OK(moonq_config_add_yaml(config, "test", yaml, &failure));
    return config;
}

moonq_runtime *host_open(moonq_config *config) {
    moonq_runtime *runtime;
    CHECK_OK(moonq_open(config, &runtime, &failure));
    moonq_config_free(config);
    return runtime;
}

moonq_runtime *host_open_with_test_clock(const char *yaml) {
    moonq_config *config = host_config(yaml);
    moonq_config_use_test_clock(config, TEST_CLOCK_START);
    return host_open(config);
}

void host_read_entry(moonq_request *request, const char *entry) {
    char json[2048] = "";
    for (size_t i = 0; entry[i] && i < sizeof json - 1; i++) {
        json[i] = (char)(entry[i] == '\'' ? '"' : entry[i]);
    }
    moonq_request_reset(request);
    CHECK_OK(moonq_request_read(request, moonq_json(json), &failure));
}

moonq_future *host_submit(moonq_runtime *runtime, const char *entry) {
    moonq_request *request = moonq_request_new();
    moonq_future *future;
    host_read_entry(request, entry);
    CHECK_OK(moonq_submit(runtime, request, NULL, NULL, &future, &failure));
    moonq_request_free(request);
    return future;
}

const moonq_job *host_outcome(moonq_future *future) {
    const moonq_job *job;
    CHECK_OK(moonq_future_wait(future, PATIENCE, &job, &failure));
    return job;
}

const moonq_job *host_await(moonq_runtime *runtime, const moonq_future *future, moonq_state state, uint32_t attempts) {
    char id[MOONQ_ID_SIZE];
    moonq_future_id(future, id);
    for (;;) {
        const moonq_job *job;
        CHECK_OK(moonq_read_job(runtime, id, &job, &failure));
        if (moonq_job_state(job) == state && moonq_job_attempts(job) == attempts) {
            return job;
        }
        CHECK(moonq_job_finished_at(job) == 0);
        moonq_job_release(job);
        sched_yield();
    }
}

void host_check_json(const char *expected, moonq_value value) {
    char *text;
    CHECK_OK(moonq_convert(value, MOONQ_JSON, &text, NULL, &failure));
    CHECK_TEXT(expected, text);
    free(text);
}
