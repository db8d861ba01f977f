#include "store/sqlite/db/database.h"

#include "os/clock.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static const int64_t CHUNK_NS = 20 * MOONQ_MILLISECOND;

void database_fail(struct database *database, enum database_error error, moonq_code code, const char *format, ...) {
    if (database->error) {
        return;
    }
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    database->error = error;
    error_describe(&database->failure, code, "%s %s", database->name, problem);
}

static void fail_in_system(struct database *database, int status) {
    int number = sqlite3_system_errno(database->connection);
    if (status == SQLITE_IOERR_FSYNC) {
        database_fail(database, DATABASE_TRANSIENT, MOONQ_UNKNOWN, "could not be synced, so the change may be lost: %s",
                      strerror(number));
    } else if (status == SQLITE_FULL || number == ENOSPC || number == EDQUOT) {
        database_fail(database, DATABASE_TRANSIENT, MOONQ_UNAVAILABLE, "cannot be written: the disk is full");
    } else {
        database_fail(database, DATABASE_TRANSIENT, MOONQ_UNAVAILABLE, "cannot be used: %s",
                      number ? strerror(number) : sqlite3_errstr(status));
    }
}

bool database_check(struct database *database, int status) {
    switch (status & 0xFF) {
    case SQLITE_OK:
    case SQLITE_ROW:
    case SQLITE_DONE:
        break;
    case SQLITE_BUSY:
    case SQLITE_PROTOCOL:
        database_fail(database, DATABASE_BUSY, MOONQ_UNAVAILABLE, "is locked by another process");
        break;
    case SQLITE_NOMEM:
        database_fail(database, DATABASE_TRANSIENT, MOONQ_NO_MEMORY, "cannot be used: out of memory");
        break;
    case SQLITE_READONLY:
        database_fail(database, DATABASE_FATAL, MOONQ_INVALID, "is read-only, or its folder is");
        break;
    case SQLITE_NOTADB:
        database_fail(database, DATABASE_FATAL, MOONQ_INVALID, "is not a database, or is damaged");
        break;
    case SQLITE_CORRUPT:
    case SQLITE_CONSTRAINT:
    case SQLITE_ERROR:
        database_fail(database, DATABASE_FATAL, MOONQ_INVALID, "is damaged: %s", sqlite3_errmsg(database->connection));
        break;
    default:
        fail_in_system(database, status);
    }
    return !database->error;
}

/* Prepared statements are cached by the address of their text. There are far fewer statements than slots. */
static sqlite3_stmt *prepare(struct database *database, const char *text) {
    size_t slot = (uintptr_t)text % STATEMENT_SLOTS;
    while (database->statements[slot].text && database->statements[slot].text != text) {
        slot = (slot + 1) % STATEMENT_SLOTS;
    }
    sqlite3_stmt **statement = &database->statements[slot].statement;
    database->statements[slot].text = text;
    if (!*statement) {
        database_check(database,
                       sqlite3_prepare_v3(database->connection, text, -1, SQLITE_PREPARE_PERSISTENT, statement, NULL));
        database->prepared[database->statement_count] = *statement;
        database->statement_count += *statement != NULL;
    }
    return *statement;
}

static int bind(sqlite3_stmt *statement, int number, const struct argument *argument) {
    switch (argument->type) {
    case SQLITE_INTEGER:
        return sqlite3_bind_int64(statement, number, argument->integer);
    case SQLITE_FLOAT:
        return sqlite3_bind_double(statement, number, argument->real);
    case SQLITE_TEXT:
        return sqlite3_bind_text(statement, number, argument->bytes.data, (int)argument->bytes.size, SQLITE_STATIC);
    case SQLITE_BLOB:
        return sqlite3_bind_blob(statement, number, argument->bytes.data, (int)argument->bytes.size, SQLITE_STATIC);
    default:
        return sqlite3_bind_null(statement, number);
    }
}

void database_begin_chunk(struct database *database) {
    database->effort = 0;
    database->chunk_ends_ns = os_monotonic_ns() + CHUNK_NS;
}

/* On a slow or busy machine a chunk is smaller, though never so small that everyday work is divided. */
static void count_step(struct database *database) {
    enum { LEAST_CHUNK_EFFORT = CHUNK_EFFORT / 3, STEPS_PER_CLOCK_READ = 32 };
    int64_t effort = ++database->effort;
    if (effort % STEPS_PER_CLOCK_READ == 0 && effort >= LEAST_CHUNK_EFFORT && effort < CHUNK_EFFORT &&
        os_monotonic_ns() >= database->chunk_ends_ns) {
        database->effort = CHUNK_EFFORT;
    }
}

sqlite3_stmt *database_next(struct database *database, sqlite3_stmt *row) {
    int status = database->error ? SQLITE_DONE : sqlite3_step(row);
    count_step(database);
    if (status == SQLITE_ROW) {
        return row;
    }
    database_check(database, status);
    sqlite3_reset(row);
    return NULL;
}

sqlite3_stmt *database_select(struct database *database, const char *text, const struct argument *arguments) {
    sqlite3_stmt *statement = database->error ? NULL : prepare(database, text);
    if (!statement) {
        return NULL;
    }
    if (sqlite3_stmt_busy(statement)) {
        sqlite3_reset(statement);
    }
    for (int i = 0; arguments[i].type; i++) {
        database_check(database, bind(statement, i + 1, &arguments[i]));
        database_count_bytes(database, (int64_t)arguments[i].bytes.size);
    }
    return database_next(database, statement);
}

int database_execute(struct database *database, const char *text, const struct argument *arguments) {
    sqlite3_reset(database_select(database, text, arguments));
    return database->error ? 0 : sqlite3_changes(database->connection);
}

void database_run_script(struct database *database, const char *script) {
    if (!database->error) {
        database_check(database, sqlite3_exec(database->connection, script, NULL, NULL, NULL));
    }
}

int64_t row_take_integer(sqlite3_stmt *row, int64_t otherwise) {
    int64_t integer = row ? sqlite3_column_int64(row, 0) : otherwise;
    sqlite3_reset(row);
    return integer;
}

struct slice row_bytes(sqlite3_stmt *row, int column) {
    if (sqlite3_column_type(row, column) == SQLITE_NULL) {
        return slice_of(NULL);
    }
    const char *data = sqlite3_column_blob(row, column);
    return data ? (struct slice){data, (size_t)sqlite3_column_bytes(row, column)} : slice_of("");
}

const char *row_text(sqlite3_stmt *row, int column) {
    const char *text = (const char *)sqlite3_column_text(row, column);
    return text ? text : "";
}

static const char ROLLBACK[] = "ROLLBACK";

/* After an error SQLite may have undone one statement or the whole transaction. Returns whether the transaction has
 * ended. */
static bool roll_back(struct database *database) {
    sqlite3_stmt *statement = sqlite3_get_autocommit(database->connection) ? NULL : prepare(database, ROLLBACK);
    if (statement) {
        sqlite3_step(statement);
        sqlite3_reset(statement);
    }
    return sqlite3_get_autocommit(database->connection);
}

bool database_end_transaction(struct database *database) {
    for (size_t i = 0; i < database->statement_count; i++) {
        if (sqlite3_stmt_busy(database->prepared[i])) {
            sqlite3_reset(database->prepared[i]);
        }
    }
    EXECUTE(database, "COMMIT");
    roll_back(database);
    return !database->error;
}

/* An open transaction keeps other processes out, so ROLLBACK is prepared before BEGIN and cannot fail for lack of
 * memory. */
void database_recover(struct database *database) {
    if (database->error == DATABASE_FATAL) {
        return;
    }
    database->error = DATABASE_OK;
    if (prepare(database, ROLLBACK) && !roll_back(database)) {
        database_no_memory(database);
    }
}

void database_close(struct database *database) {
    for (size_t i = 0; i < database->statement_count; i++) {
        sqlite3_finalize(database->prepared[i]);
    }
    sqlite3_close(database->connection);
}
