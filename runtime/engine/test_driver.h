/* The test driver takes the place of the worker pool, the watchdog and the scheduler's thread in a runtime without
 * threads (moonq_config_use_test_runner). Its one worker runs on the caller's thread, and it moves the test clock to
 * whatever is due next. */
#ifndef MOONQ_ENGINE_TEST_DRIVER_H
#define MOONQ_ENGINE_TEST_DRIVER_H

#include "engine/engine.h"

/* Sets `engine->test_driver`, and loads the scripts. Close it even after a failure. */
moonq_code test_driver_open(struct engine *engine, moonq_error *error);
void test_driver_close(struct engine *engine);

/* Runs jobs until `holds`, which may be NULL, is true of `subject`. Gives MOONQ_TIMEOUT, without a message, once
 * `duration_ns` has passed on the clock or, for NEVER, once no job is left that could start. */
moonq_code test_driver_run(struct engine *engine, bool (*holds)(const void *subject), const void *subject,
                           int64_t duration_ns, moonq_error *error);

/* Refuses a call from another thread, or from inside a task. A runtime that has threads always passes. */
moonq_code test_driver_check_caller(const struct engine *engine, moonq_error *error);

/* Carries out the reload that has been requested. */
void test_driver_reload(struct engine *engine);

#endif
