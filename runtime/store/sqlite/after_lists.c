/* The ids of a job's `after`, as its record shows them. A long list would make every use of the job's row slow, so only
 * its first part is in the options there, and the others are in `after_parts`. */
#include "store/sqlite/batches.h"

#include <stdlib.h>

void after_list_write_part(struct sqlite_store *store, int64_t place, const struct job_constraints *constraints,
                           size_t last) {
    char ids[IDS_A_PART][ID_BYTES];
    size_t count = last % IDS_A_PART + 1;
    if (last < IDS_A_PART || (count < IDS_A_PART && last + 1 < constraints->after_count)) {
        return;
    }
    for (size_t i = 0; i < count; i++) {
        id_to_bytes(constraints->after[last + 1 - count + i], ids[i]);
    }
    EXECUTE(store->database, "INSERT OR FAIL INTO after_parts VALUES (?, ?, ?)", as_integer(place),
            as_integer((int64_t)(last / IDS_A_PART)), as_blob((struct slice){(const char *)ids, count * ID_BYTES}));
}

/* The blob with the id ?1 in place of the 16 bytes at an offset. */
#define WITH_ID(blob, offset) "CAST(substr(" blob ", 1, " offset ") || ?1 || substr(" blob ", " offset " + 17) AS BLOB)"

/* The first part is the end of the job's options (store/codec.h). */
void after_list_correct(struct sqlite_store *store, int64_t place, int64_t position, struct job_id new_id) {
    char bytes[ID_BYTES];
    id_to_bytes(new_id, bytes);
    struct argument id = as_blob((struct slice){bytes, ID_BYTES});
    if (position >= IDS_A_PART) {
        EXECUTE(store->database, "UPDATE after_parts SET ids = " WITH_ID("ids", "?2") " WHERE place = ?3 AND part = ?4",
                id, as_integer(position % IDS_A_PART * ID_BYTES), as_integer(place), as_integer(position / IDS_A_PART));
        return;
    }
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT max(position) + 1 FROM dependencies WHERE place = ?", as_integer(place));
    int64_t count = min_i64(row_take_integer(row, 0), IDS_A_PART);
    EXECUTE(store->database,
            "UPDATE jobs SET options = " WITH_ID("options", "length(options) - ?2") " WHERE place = ?3", id,
            as_integer((count - position) * ID_BYTES), as_integer(place));
}

/* Appends to `whole`, which has room for `most` ids. */
static void read_parts(struct sqlite_store *store, int64_t place, struct job_constraints *whole, size_t most) {
    sqlite3_stmt *row =
        SELECT(store->database, "SELECT ids FROM after_parts WHERE place = ? ORDER BY part", as_integer(place));
    for (; row; row = database_next(store->database, row)) {
        struct slice ids = row_bytes(row, 0);
        for (size_t offset = 0; offset + ID_BYTES <= ids.size && whole->after_count < most; offset += ID_BYTES) {
            whole->after[whole->after_count++] = id_from_bytes(ids.data + offset);
        }
    }
}

/* Takes the job's report. */
static moonq_job *copy_with_constraints(moonq_job *job, const struct job_constraints *constraints) {
    moonq_job *copy = job_new(
        NULL, &(struct job_parts){NULL, job_options(job), constraints, slice_of(job_tag(job)), job_payload(job)});
    if (copy) {
        memcpy(copy, job, sizeof *job);
        job->result = NULL;
    }
    return copy;
}

moonq_job *after_list_complete(struct sqlite_store *store, int64_t place, moonq_job *job) {
    if (!job || !job_constraints(job) || job_constraints(job)->after_count != IDS_A_PART) {
        return job;
    }
    int64_t parts = row_take_integer(
        SELECT(store->database, "SELECT count(*) FROM after_parts WHERE place = ?", as_integer(place)), 0);
    size_t most = (size_t)(parts + 1) * IDS_A_PART;
    struct job_constraints whole = *job_constraints(job);
    moonq_job *complete = NULL;
    whole.after = reallocarray(NULL, most, sizeof *whole.after);
    if (whole.after) {
        memcpy(whole.after, job_constraints(job)->after, IDS_A_PART * sizeof *whole.after);
        read_parts(store, place, &whole, most);
        complete = copy_with_constraints(job, &whole);
    }
    if (!complete) {
        database_lack_memory(store->database);
    }
    free(whole.after);
    job_release(job);
    return complete;
}
