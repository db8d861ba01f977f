#include "store/sqlite/db/file.h"

#include "os/clock.h"
#include "os/sync.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

extern const char embedded_runtime_store_sqlite_format_1_sql[];
extern const char embedded_runtime_store_sqlite_format_2_sql[];

/* The script at each index takes a file from that format to the next. Released statements never change. */
static const char *const MIGRATIONS[] = {embedded_runtime_store_sqlite_format_1_sql,
                                         embedded_runtime_store_sqlite_format_2_sql};

enum {
    FORMAT = sizeof MIGRATIONS / sizeof *MIGRATIONS,
    APPLICATION_ID = 0x6D6F6E71, /* "monq" */
    /* A larger file would take too long to check, so corruption in it is found on use. */
    LARGEST_CHECKED = 4 << 20,
    SPACE_KEPT = 32 << 20
};

/* ---- Forks ---- */

/* A forked child must not open a file that its parent has open: the I/O thread may have been inside SQLite at the fork,
 * and the child would wait for ever for a mutex that the thread held. */
static struct lock open_files_lock;
static LIST_HEAD(, file) open_files;

static bool is_inherited(const struct stat *status) {
    lock_acquire(&open_files_lock);
    const struct file *file = LIST_FIRST(&open_files);
    while (file && !(file->device == status->st_dev && file->inode == status->st_ino && file->opener != getpid())) {
        file = LIST_NEXT(file, link);
    }
    lock_release(&open_files_lock);
    return file != NULL;
}

static void list_as_open(struct file *file, const struct stat *status) {
    file->opener = getpid();
    file->device = status->st_dev;
    file->inode = status->st_ino;
    lock_acquire(&open_files_lock);
    LIST_INSERT_HEAD(&open_files, file, link);
    lock_release(&open_files_lock);
}

/* ---- Checks that write nothing ---- */

static void refuse(struct database *database, const char *problem) {
    database_fail(database, DATABASE_FATAL, MOONQ_INVALID, "%s", problem);
}

static void check_existing(struct database *database, const struct stat *status) {
    if (!S_ISREG(status->st_mode)) {
        refuse(database, "is not a file");
    } else if (!(status->st_mode & (S_IWUSR | S_IWGRP | S_IWOTH)) || access(database->name, W_OK) != 0) {
        refuse(database, "is read-only");
    } else if (status->st_size == 1) {
        /* SQLite would take it for an empty database. */
        database_check(database, SQLITE_NOTADB);
    } else if (is_inherited(status)) {
        refuse(database,
               "was open when this process was forked, and SQLite cannot use it here; fork before opening it");
    }
}

/* With "./" before it, no name has a special meaning to SQLite. */
static void open_connection(struct file *file) {
    struct database *database = &file->database;
    char *path = sqlite3_mprintf("%s%s", database->name[0] == '/' ? "" : "./", database->name);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE;
    int result = path ? vfs_register(&file->vfs) : SQLITE_NOMEM;
    if (result == SQLITE_OK) {
        result = sqlite3_open_v2(path, &database->connection, flags, file->vfs.name);
    }
    sqlite3_free(path);
    if ((result & 0xFF) == SQLITE_CANTOPEN) {
        int number = sqlite3_system_errno(database->connection);
        bool is_transient = errno_is_shortage(number) || number == ENOSPC || number == EDQUOT || number == EIO;
        database_fail(database, DATABASE_FATAL, is_transient ? MOONQ_UNAVAILABLE : MOONQ_INVALID,
                      "cannot be opened: %s", strerror(number));
    }
    struct stat status;
    if (database_check(database, result) && stat(database->name, &status) == 0) {
        list_as_open(file, &status);
    }
}

static void refuse_newer_format(struct database *database, int64_t format) {
    if (format > FORMAT) {
        database_fail(database, DATABASE_FATAL, MOONQ_UNSUPPORTED,
                      "has format %d, which is newer than this moonq's %d; upgrade moonq", (int)format, FORMAT);
    }
}

/* Returns the file's format, which is 0 for a blank one. */
static int identify(struct database *database) {
    sqlite3_stmt *row = SELECT(database, "SELECT application_id, user_version, EXISTS (SELECT * FROM sqlite_master) "
                                         "FROM pragma_application_id, pragma_user_version");
    if (!row) {
        return 0;
    }
    int application = sqlite3_column_int(row, 0);
    int format = sqlite3_column_int(row, 1);
    bool is_blank = application == 0 && format == 0 && !sqlite3_column_int(row, 2);
    sqlite3_reset(row);
    if (!is_blank && (application != APPLICATION_ID || format < 1)) {
        refuse(database, "is another program's database");
    }
    refuse_newer_format(database, format);
    return format;
}

static void check_integrity(struct database *database) {
    sqlite3_stmt *size = SELECT(database, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size");
    errno = 0;
    sqlite3_stmt *row = row_take_integer(size, 0) <= LARGEST_CHECKED ? SELECT(database, "PRAGMA quick_check(1)") : NULL;
    bool has_finding = row && strcmp(row_text(row, 0), "ok") != 0;
    /* The check also reports a page that it had no memory to read. */
    if (has_finding && errno == ENOMEM) {
        database_no_memory(database);
    } else if (has_finding) {
        refuse(database, "is damaged: it fails SQLite's quick_check");
    }
    sqlite3_reset(row);
}

void file_check_format(struct file *file) {
    refuse_newer_format(&file->database, SELECT_INTEGER(&file->database, "PRAGMA user_version"));
}

/* ---- Creating and upgrading ---- */

static bool answers_wal(sqlite3_stmt *row) {
    bool is_wal = row && strcmp(row_text(row, 0), "wal") == 0;
    sqlite3_reset(row);
    return is_wal;
}

/* A reader makes this fail at once, whatever the busy timeout. */
static void switch_to_wal(struct database *database, int64_t until_ns) {
    bool switched;
    while (!(switched = answers_wal(SELECT(database, "PRAGMA journal_mode = wal"))) &&
           database->error == DATABASE_BUSY && os_monotonic_ns() < until_ns) {
        database_recover(database);
        platform_sleep(MOONQ_MILLISECOND);
    }
    if (!switched) {
        refuse(database, "is on a file system that cannot hold a write-ahead log");
    }
}

/* Another process may have done some or all of it by now. */
static void migrate(struct database *database) {
    EXECUTE(database, "BEGIN IMMEDIATE");
    for (int format = identify(database); format < FORMAT && !database->error; format++) {
        char marks[96];
        snprintf(marks, sizeof marks, "PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
                 format + 1);
        database_run_script(database, MIGRATIONS[format]);
        database_run_script(database, marks);
    }
    database_end_transaction(database);
}

static void make_ready(struct file *file, const struct store_settings *settings) {
    struct database *database = &file->database;
    int64_t until_ns = time_after(os_monotonic_ns(), settings->timeout_ns);
    int format = identify(database);
    check_integrity(database);
    if (!database->error) {
        lockfile_open(&file->lockfile, database);
    }
    database_run_script(database,
                        settings->syncs_each_commit ? "PRAGMA synchronous = full" : "PRAGMA synchronous = normal");
    database_run_script(database, "PRAGMA secure_delete = fast; PRAGMA temp_store = memory; PRAGMA cache_size = -16384;"
                                  "PRAGMA journal_size_limit = 16777216");
    bool is_ready = format == FORMAT && answers_wal(SELECT(database, "PRAGMA journal_mode"));
    if (!is_ready && !database->error && lockfile_lock(&file->lockfile, database, until_ns)) {
        switch_to_wal(database, until_ns);
        migrate(database);
    }
    lockfile_unlock(&file->lockfile);
}

/* SQLite would open the folder at the first commit, and skip the sync if the process had no descriptor left. A folder
 * that may be searched but not read cannot be synced by anyone. */
static void open_folder(struct file *file) {
    const char *path = sqlite3_db_filename(file->database.connection, "main");
    char *folder = sqlite3_mprintf("%.*s/", (int)(strrchr(path, '/') - path), path);
    file->folder = folder ? opendir(folder) : NULL;
    if (!folder || (!file->folder && errno == ENOMEM)) {
        database_no_memory(&file->database);
    }
    sqlite3_free(folder);
}

/* Some file systems cannot sync a folder. */
void file_sync_folder(struct file *file) {
    if (file->folder) {
        fsync(dirfd(file->folder));
        closedir(file->folder);
        file->folder = NULL;
    }
}

moonq_code file_open(struct file *file, const struct store_settings *settings, moonq_error *error) {
    struct database *database = &file->database;
    database->name = settings->path;
    struct stat status;
    if (stat(database->name, &status) == 0) {
        check_existing(database, &status);
    }
    if (!database->error) {
        open_connection(file);
    }
    if (!database->error) {
        sqlite3_busy_timeout(database->connection, (int)min_i64(settings->timeout_ns / MOONQ_MILLISECOND, INT32_MAX));
        make_ready(file, settings);
        sqlite3_busy_timeout(database->connection, 0);
    }
    if (!database->error && settings->syncs_each_commit) {
        open_folder(file);
    }
    return database->error ? error_set(error, database->failure.code, "%s", database->failure.message) : MOONQ_OK;
}

/* Closing the last connection would move what the WAL holds into the file. */
static void skip_checkpoint(sqlite3 *connection) {
    struct stat status;
    if (stat(sqlite3_filename_wal(sqlite3_db_filename(connection, "main")), &status) == 0 && status.st_size > 0) {
        sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    }
}

void file_close(struct file *file) {
    if (file->opener && file->database.error == DATABASE_FATAL) {
        skip_checkpoint(file->database.connection);
    }
    database_close(&file->database);
    vfs_unregister(&file->vfs);
    lockfile_close(&file->lockfile);
    if (file->folder) {
        closedir(file->folder);
    }
    if (file->opener) {
        lock_acquire(&open_files_lock);
        LIST_REMOVE(file, link);
        lock_release(&open_files_lock);
    }
}

/* Free pages inside the file count as free space, because the file never shrinks. */
bool file_disk_is_nearly_full(struct file *file) {
    struct statvfs disk;
    if (fstatvfs(file->lockfile.locks.descriptor, &disk) != 0) {
        return false;
    }
    int64_t kept = min_i64(SPACE_KEPT, (int64_t)(disk.f_blocks * disk.f_frsize / 8));
    int64_t space = (int64_t)(disk.f_bavail * disk.f_frsize);
    const char *reusable = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size";
    return space < kept && space + SELECT_INTEGER(&file->database, reusable) < kept;
}
