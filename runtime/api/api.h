/* What the files that implement the public headers share. */
#ifndef MOONQ_API_API_H
#define MOONQ_API_API_H

#include "engine/engine.h"
#include "moonq_monitor.h"

struct moonq_runtime {
    struct engine *engine;
    struct server *_Atomic server; /* the HTTP server; NULL if there is none, or it is being stopped */
    char url[64];                  /* the HTTP server's; empty if there is none */
};

/* Each REQUIRE macro checks an argument, and on failure returns from the calling function, which must have an `error`
 * parameter. The messages name the C function, so use the macros only for mistakes that cannot be made in Lua, on the
 * command line or over HTTP. */

/* Fails if a pointer is NULL. */
#define REQUIRE(argument)                                                                                              \
    do {                                                                                                               \
        if (!(argument)) {                                                                                             \
            return error_set(error, MOONQ_INVALID, "%s: %s is NULL", __func__, #argument);                             \
        }                                                                                                              \
    } while (0)

/* Fails if a duration is negative. */
#define REQUIRE_DURATION(argument)                                                                                     \
    do {                                                                                                               \
        if ((argument) < 0) {                                                                                          \
            return error_set(error, MOONQ_INVALID, "%s: %s is negative", __func__, #argument);                         \
        }                                                                                                              \
    } while (0)

/* Fails if a name is NULL, empty or too long. */
#define REQUIRE_NAME(argument)                                                                                         \
    do {                                                                                                               \
        const char *problem = (argument) ? invalid_name_reason(slice_of(argument)) : "is NULL";                        \
        if (problem) {                                                                                                 \
            return error_set(error, MOONQ_INVALID, "%s: %s %s", __func__, #argument, problem);                         \
        }                                                                                                              \
    } while (0)

/* Fails if the runtime is NULL, closed, or inherited through a fork. */
#define REQUIRE_OPEN(runtime)                                                                                          \
    do {                                                                                                               \
        REQUIRE(runtime);                                                                                              \
        if (!engine_is_usable((runtime)->engine)) {                                                                    \
            return refuse_closed((runtime)->engine, error);                                                            \
        }                                                                                                              \
    } while (0)

/* Whether the store was failing when these stats were read, although the read succeeded. */
bool stats_show_trouble(const moonq_stats *stats);

static inline bool engine_is_usable(const struct engine *engine) {
    return !env_is_inherited(&engine->env) && !atomic_load(&engine->env.closed);
}

static inline moonq_code refuse_closed(const struct engine *engine, moonq_error *error) {
    const char *inherited = "the runtime belongs to the parent process; open another after a fork";
    return error_set(error, MOONQ_CLOSED, "%s", env_is_inherited(&engine->env) ? inherited : "the runtime is closed");
}

#endif
