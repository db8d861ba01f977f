/* SQLite allocates thousands of times to compile moonq's statements, and moonq gets the same error whichever allocation
 * fails. So only a sample of those allocations is tried. */
#include "faults.h"
#include "parts.h"

#if WITH_SQLITE

#include <sqlite3.h>

__typeof__(sqlite3_prepare_v3) __real_sqlite3_prepare_v3;
__typeof__(sqlite3_prepare_v3) __wrap_sqlite3_prepare_v3;
__typeof__(sqlite3_exec) __real_sqlite3_exec;
__typeof__(sqlite3_exec) __wrap_sqlite3_exec;

int __wrap_sqlite3_prepare_v3(sqlite3 *connection, const char *text, int size, unsigned flags, sqlite3_stmt **statement,
                              const char **rest) {
    faults_sample(true);
    int status = __real_sqlite3_prepare_v3(connection, text, size, flags, statement, rest);
    faults_sample(false);
    return status;
}

int __wrap_sqlite3_exec(sqlite3 *connection, const char *script, int (*take_row)(void *, int, char **, char **),
                        void *user, char **message) {
    faults_sample(true);
    int status = __real_sqlite3_exec(connection, script, take_row, user, message);
    faults_sample(false);
    return status;
}

#endif
