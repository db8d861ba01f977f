/* One SQLite connection, and a short way to run statements on it. Values reach SQL only as bound arguments.
 *
 * The first error sticks: every later statement does nothing and finds nothing, until database_recover. So a
 * transaction checks for errors once, at its end. */
#ifndef MOONQ_STORE_SQLITE_DB_DATABASE_H
#define MOONQ_STORE_SQLITE_DB_DATABASE_H

#include "base/buffer.h"
#include "core/id.h"

#include <sqlite3.h>

enum { STATEMENT_SLOTS = 509 };

/* Effort is counted in steps of a statement, each of which takes a few microseconds. Long work is done in chunks: it
 * ends its transaction once that has cost CHUNK_EFFORT, so that other requests and processes can write. */
enum { CHUNK_EFFORT = 6000, BYTES_PER_STEP = 1024 };

enum database_error {
    DATABASE_OK,
    DATABASE_BUSY,      /* someone else has the file locked */
    DATABASE_TRANSIENT, /* such as a full disk */
    DATABASE_FATAL      /* the file must not be touched again */
};

struct database {
    sqlite3 *connection;
    const char *name; /* for messages */
    enum database_error error;
    moonq_error failure;
    int64_t effort;        /* of the current transaction */
    int64_t chunk_ends_ns; /* OS time; after it, the chunk may end early */
    struct {
        const char *text;
        sqlite3_stmt *statement;
    } statements[STATEMENT_SLOTS];
    sqlite3_stmt *prepared[STATEMENT_SLOTS]; /* the same statements, without gaps */
    size_t statement_count;
};

struct argument {
    int type; /* one of SQLite's, or 0 at the end of a list */
    int64_t integer;
    double real;
    struct slice bytes;
};

static inline struct argument as_integer(int64_t integer) {
    return (struct argument){SQLITE_INTEGER, .integer = integer};
}

static inline struct argument as_real(double real) {
    return (struct argument){SQLITE_FLOAT, .real = real};
}

static inline struct argument as_null(void) {
    return (struct argument){SQLITE_NULL};
}

/* No data gives NULL. */
static inline struct argument as_string(struct slice string) {
    return (struct argument){string.data ? SQLITE_TEXT : SQLITE_NULL, .bytes = string};
}

static inline struct argument as_text(const char *text) {
    return as_string(slice_of(text));
}

/* An empty name gives NULL. */
static inline struct argument as_name(const char *name) {
    return as_text(name[0] ? name : NULL);
}

/* No bytes give NULL. */
static inline struct argument as_blob(struct slice bytes) {
    return (struct argument){bytes.size > 0 ? SQLITE_BLOB : SQLITE_NULL, .bytes = bytes};
}

static inline struct argument as_id_text(struct job_id id, char text[MOONQ_ID_SIZE]) {
    id_format(id, text);
    return as_text(text);
}

static inline struct argument as_id_blob(struct job_id id, char bytes[ID_BYTES]) {
    id_to_bytes(id, bytes);
    return as_blob((struct slice){bytes, ID_BYTES});
}

/* A job's id as text or as a blob, which lasts until the end of the enclosing block. */
#define AS_ID(id) as_id_text(id, (char[MOONQ_ID_SIZE]){0})
#define AS_ID_BYTES(id) as_id_blob(id, (char[ID_BYTES]){0})

/* Each takes a statement, which is a literal or a constant, and then its arguments. SELECT gives the first row, or
 * NULL. SELECT_INTEGER gives that row's first column, or 0. EXECUTE gives the number of rows that were changed. */
#define SELECT(database, ...) WITH_ARGUMENTS(database_select, database, __VA_ARGS__, {0})
#define SELECT_INTEGER(database, ...) row_take_integer(SELECT(database, __VA_ARGS__), 0)
#define EXECUTE(database, ...) WITH_ARGUMENTS(database_execute, database, __VA_ARGS__, {0})
#define WITH_ARGUMENTS(call, database, text, ...) call(database, text, (const struct argument[]){__VA_ARGS__})

sqlite3_stmt *database_select(struct database *database, const char *text, const struct argument *arguments);
int database_execute(struct database *database, const char *text, const struct argument *arguments);
/* The next row, or NULL. A statement that is left before its end is reset with the transaction. */
sqlite3_stmt *database_next(struct database *database, sqlite3_stmt *row);
/* Runs several statements that take no arguments. */
void database_run_script(struct database *database, const char *script);

/* Ends a statement, and gives the first column of its row, or `otherwise` without one. */
int64_t row_take_integer(sqlite3_stmt *row, int64_t otherwise);

/* Text or a blob, which lasts until the statement moves on. NULL has no data. */
struct slice row_bytes(sqlite3_stmt *row, int column);
/* Terminated, and empty for NULL. */
const char *row_text(sqlite3_stmt *row, int column);

/* At the beginning of a transaction. */
void database_begin_chunk(struct database *database);

/* Counts bytes that a statement reads, copies or deletes. Those of its arguments are counted already. */
static inline void database_count_bytes(struct database *database, int64_t bytes) {
    database->effort += bytes > 0 ? bytes / BYTES_PER_STEP : 0;
}

static inline bool chunk_is_full(const struct database *database) {
    return database->effort >= CHUNK_EFFORT || database->error;
}

/* Commits, or rolls back after a failure. Returns whether it committed. */
bool database_end_transaction(struct database *database);

/* Takes note of one of SQLite's result codes. Returns whether there has been no failure. */
bool database_check(struct database *database, int status);
/* Records the first error. The message is appended to the file's name. */
void database_fail(struct database *database, enum database_error error, moonq_code code, const char *format, ...)
    PRINTF_LIKE(4);

static inline void database_no_memory(struct database *database) {
    database_check(database, SQLITE_NOMEM);
}

/* Clears an error, unless it is fatal. */
void database_recover(struct database *database);

void database_close(struct database *database);

#endif
