#include "cli/ledger.h"

#include "cli/output.h"
#include "cli/position.h"
#include "cli/signals.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_UNFINISHED = 4096,
    MOST_HELD_BACK = 32768,
    MOST_BYTES = 32 << 20,
    /* With --ordered, results pile up behind a slow line, so reading starts slowly until their size is known. */
    UNFINISHED_AT_FIRST = 64,
};

void ledger_open(struct ledger *ledger, const struct arguments *arguments, size_t workers) {
    *ledger = (struct ledger){.arguments = arguments,
                              .workers = workers,
                              .resume_position = UINT64_MAX,
                              .unflushed_position = UINT64_MAX,
                              .output_is_terminal = isatty(fileno(output_stream()))};
}

static void remove_entry(struct ledger *ledger, struct entry *entry) {
    *(entry->previous ? &entry->previous->next : &ledger->first) = entry->next;
    *(entry->next ? &entry->next->previous : &ledger->last) = entry->previous;
    ledger->entry_count--;
    ledger->weight -= entry->weight;
    moonq_future_release(entry->is_named ? NULL : entry->future);
    moonq_job_release(entry->job);
    free(entry->rejection);
    free(entry);
}

void ledger_close(struct ledger *ledger) {
    for (struct entry *entry = ledger->first, *next; entry; entry = next) {
        next = entry->next;
        remove_entry(ledger, entry);
    }
    names_close(&ledger->names);
}

bool ledger_has_room(const struct ledger *ledger) {
    if (ledger->unfinished < ledger->workers && ledger->entry_count == ledger->unfinished) {
        return true;
    }
    size_t allowed = UNFINISHED_AT_FIRST + ledger->workers + ledger->totals.lines_finished;
    if (!ledger->arguments->ordered || allowed > MOST_UNFINISHED) {
        allowed = MOST_UNFINISHED;
    }
    size_t expected_weight = ledger->weight + ledger->unfinished * ledger->heaviest_result;
    return ledger->unfinished < allowed && ledger->entry_count < MOST_HELD_BACK && expected_weight < MOST_BYTES;
}

static struct entry *add_entry(struct ledger *ledger, uint64_t position, size_t weight) {
    struct entry *entry = malloc(sizeof *entry);
    if (entry) {
        *entry = (struct entry){.ledger = ledger, .previous = ledger->last, .position = position, .weight = weight};
        *(ledger->last ? &ledger->last->next : &ledger->first) = entry;
        ledger->last = entry;
        ledger->entry_count++;
        ledger->weight += weight;
    }
    return entry;
}

/* The lines after a named one may need its result, which ends with this process. */
void ledger_resume_no_later_than(struct ledger *ledger, uint64_t position) {
    uint64_t first_named = ledger->names.first_position;
    position = first_named > 0 && first_named < position && position != UINT64_MAX ? first_named : position;
    ledger->resume_position = position < ledger->resume_position ? position : ledger->resume_position;
}

/* Ordered output ends where the resumed batch will begin, so that the two join up. */
static void print_and_remove(struct ledger *ledger, struct entry *entry) {
    bool left_to_resume = ledger->interrupted && entry->position >= ledger->resume_position &&
                          (ledger->arguments->ordered || (entry->job && moonq_job_started_at(entry->job) == 0));
    if (!left_to_resume && entry->job) {
        print_job(ledger, entry->job, entry->position);
    } else if (!left_to_resume) {
        print_rejection(ledger, entry->position, entry->rejection_code, entry->rejection);
    }
    remove_entry(ledger, entry);
}

static void print_what_is_due(struct ledger *ledger, struct entry *finished) {
    ledger->totals.lines_finished++;
    if (!ledger->arguments->ordered) {
        print_and_remove(ledger, finished);
        return;
    }
    for (struct entry *entry = ledger->first, *next; entry && !entry->future; entry = next) {
        next = entry->next;
        print_and_remove(ledger, entry);
    }
}

/* Ctrl-C also reaches the programs that tasks have started, so a failure after it may be its doing. */
static void count_job(struct ledger *ledger, const moonq_job *job, uint64_t position) {
    moonq_state state = moonq_job_state(job);
    ledger->totals.done += state == MOONQ_STATE_DONE;
    ledger->totals.failed += state == MOONQ_STATE_FAILED;
    ledger->totals.cancelled += state == MOONQ_STATE_CANCELLED;
    if (state == MOONQ_STATE_CANCELLED || (state == MOONQ_STATE_FAILED && signals_count() > 0)) {
        ledger_resume_no_later_than(ledger, position);
    }
}

static void take_outcome(struct entry *entry, const moonq_job *job) {
    struct ledger *ledger = entry->ledger;
    const char *message = moonq_job_error_message(job);
    size_t size = moonq_job_result(job).size + moonq_job_error_data(job).size + (message ? strlen(message) : 0);
    /* The estimate fades, so that one large result does not slow the rest of the batch. */
    ledger->heaviest_result -= ledger->heaviest_result / 256;
    ledger->heaviest_result = size > ledger->heaviest_result ? size : ledger->heaviest_result;
    ledger->weight += size;
    entry->weight += size;
    entry->job = moonq_job_retain(job);
    count_job(ledger, job, entry->position);
}

static void on_line_finished(void *user, const moonq_job *job) {
    struct entry *entry = user;
    struct ledger *ledger = entry->ledger;
    ledger->unfinished--;
    moonq_future_release(entry->is_named ? NULL : entry->future);
    entry->future = NULL;
    if (moonq_job_line(job) != position_line(entry->position) && !moonq_job_unique(job) &&
        asprintf(&entry->rejection, "line %" PRIu64 " has the same id", moonq_job_line(job)) >= 0) {
        entry->rejection_code = MOONQ_CONFLICT;
        ledger->totals.rejected++;
    } else {
        entry->rejection = NULL;
        take_outcome(entry, job);
    }
    print_what_is_due(ledger, entry);
}

moonq_code ledger_submit(struct ledger *ledger, moonq_runtime *runtime, const moonq_request *request, uint64_t position,
                         size_t size, moonq_error *error) {
    struct entry *entry = add_entry(ledger, position, size);
    if (!entry) {
        *error = (moonq_error){MOONQ_NO_MEMORY, "out of memory"};
        return error->code;
    }
    moonq_code code = moonq_submit(runtime, request, on_line_finished, entry, &entry->future, error);
    if (code) {
        remove_entry(ledger, entry);
    } else {
        ledger->unfinished++;
        entry->is_named = names_add(&ledger->names, request, position, entry->future);
    }
    return code;
}

void ledger_reject(struct ledger *ledger, uint64_t position, const moonq_error *error) {
    ledger->totals.rejected++;
    char *message = strdup(error->message);
    struct entry *entry = message ? add_entry(ledger, position, strlen(message)) : NULL;
    if (!entry) {
        free(message);
        print_rejection(ledger, position, error->code, error->message);
        return;
    }
    entry->rejection = message;
    entry->rejection_code = error->code;
    print_what_is_due(ledger, entry);
}

void ledger_observe(void *ledger, const moonq_job *job) {
    if (moonq_job_is_child(job)) {
        count_job(ledger, job, position_of_line(moonq_job_line(job)));
        print_job(ledger, job, 0);
    }
}

/* From the last line back, so that the lines which still start meanwhile leave no gap. */
void ledger_interrupt(struct ledger *ledger, moonq_runtime *runtime) {
    static const char *const WAITING_STATES[] = {"blocked", "scheduled", "ready"};
    ledger->interrupted = true;
    moonq_filter *filter = moonq_filter_new();
    for (const struct entry *entry = ledger->last; entry && filter; entry = entry->previous) {
        char id[MOONQ_ID_SIZE];
        moonq_future_id(entry->future, id);
        moonq_filter_set(filter, "id", id, NULL);
        for (size_t i = 0; i < sizeof WAITING_STATES / sizeof *WAITING_STATES; i++) {
            moonq_filter_set(filter, "state", WAITING_STATES[i], NULL);
            moonq_cancel_matching(runtime, filter, NULL, NULL);
        }
    }
    moonq_filter_free(filter);
}
