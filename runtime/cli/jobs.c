/* moonq jobs. */
#include "cli/output.h"
#include "cli/record.h"
#include "cli/source.h"
#include "cli/table.h"
#include "cli/terminal.h"
#include "cli/when.h"

#include <inttypes.h>
#include <string.h>

enum { ROWS_BY_DEFAULT = 100, LONGEST_DETAIL = 60 };

static int64_t latest_time_ns(const struct record *job) {
    int64_t time_ns = job->finished_ns ? job->finished_ns : job->due_ns;
    if (record_is(job, MOONQ_STATE_RUNNING)) {
        return job->started_ns;
    }
    return time_ns ? time_ns : job->enqueued_ns;
}

static void add_shortened(struct table *table, const char *label, const char *text) {
    size_t length = strcspn(text, "\n");
    length = length < LONGEST_DETAIL ? length : LONGEST_DETAIL;
    while (length > 0 && (text[length] & 0xC0) == 0x80) {
        length--;
    }
    table_add(table, "%s%s%.*s%s", label, *label && *text ? ": " : "", (int)length, text, text[length] ? "..." : "");
}

/* What one would most want to know of a job in this state. */
static void add_detail(struct table *table, const struct record *job) {
    if (record_is(job, MOONQ_STATE_RUNNING) && (job->note || job->progress > 0)) {
        struct phrase percent;
        snprintf(percent.text, sizeof percent.text, "%.0f%%", job->progress * 100);
        add_shortened(table, percent.text, job->note ? job->note : "");
    } else if (job->kind && job->message) {
        add_shortened(table, job->kind, job->message);
    } else {
        const char *json = record_is(job, MOONQ_STATE_DONE) ? job->result : job->payload;
        add_shortened(table, "", json ? json : "");
    }
}

static void add_row(struct table *table, moonq_value text) {
    struct record job;
    if (record_from_json(text, &job)) {
        table_add(table, "%s", job.id);
        table_add(table, "%s", job.state);
        table_add(table, "%s", job.task);
        table_add(table, "%s", job.queue);
        table_add(table, "%" PRIu64, job.attempts);
        table_add(table, "%s", when_relative(latest_time_ns(&job), when_now_ns()).text);
        add_detail(table, &job);
    } else {
        table->failed = true;
    }
    record_close(&job);
}

struct listing {
    struct table *table; /* NULL for JSON */
    uint64_t limit;
    uint64_t count;
    bool has_more;
};

static bool list_job(void *user, moonq_value record) {
    struct listing *listing = user;
    listing->has_more = listing->count++ == listing->limit;
    if (listing->has_more) {
        return false;
    }
    if (listing->table) {
        add_row(listing->table, record);
    } else {
        fwrite(record.data, 1, record.size, output_stream());
        output_line("");
    }
    return !ferror(output_stream());
}

int command_jobs(const struct arguments *arguments, const struct source *source) {
    static const char *const HEADINGS[] = {"ID", "STATE", "TASK", "QUEUE", "ATTEMPTS", "WHEN", "DETAIL"};
    enum { ATTEMPTS_COLUMN = 4 };
    struct table table = {sizeof HEADINGS / sizeof *HEADINGS, .right_aligned = 1 << ATTEMPTS_COLUMN};
    struct listing listing = {arguments->json ? NULL : &table, arguments->limit};
    if (listing.limit == 0) {
        listing.limit = arguments->json ? UINT64_MAX : ROWS_BY_DEFAULT;
    }
    if (listing.table) {
        table_add_row(&table, HEADINGS);
    }
    moonq_error error;
    if (source->list(source->state, arguments, list_job, &listing, &error)) {
        table_discard(&table);
        return (int)explain_failure(&error);
    }
    bool printed = table_finish(&table);
    if (listing.has_more && arguments->limit == 0) {
        fflush(output_stream());
        terminal_say("these are the oldest %d; for others, give --limit N or a filter", ROWS_BY_DEFAULT);
    }
    return printed ? STATUS_OK : STATUS_FAILED;
}
