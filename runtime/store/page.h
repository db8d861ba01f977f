/* Building the result of a STORE_LIST_PAGE. A store offers its jobs in order until the page is closed. */
#ifndef MOONQ_STORE_PAGE_H
#define MOONQ_STORE_PAGE_H

#include "base/ring.h"
#include "store/store.h"

struct page {
    struct read_page *read;
    struct page_cursor cursor; /* past the last job that has been looked at */
    struct ring jobs;
    size_t scanned_count;
    bool is_closed;  /* a job is left for the next page */
    bool has_failed; /* for lack of memory */
};

static inline struct page page_open(struct read_page *read) {
    return (struct page){.read = read, .cursor = read->cursor};
}

static inline void page_fail(struct page *page) {
    page->has_failed = true;
    page->is_closed = true;
}

/* Moves the page past one more job, to `cursor`, or else closes it and returns false. A full page still moves past jobs
 * that do not match, so that the page with the last match can tell that it is the last. */
bool page_advance(struct page *page, bool matches, struct page_cursor cursor);

/* Takes the snapshot of the match that the page has just moved past. NULL stands for a lack of memory. */
void page_add(struct page *page, moonq_job *snapshot);

/* Gives the read its result. After a failure it frees the jobs instead, and gives MOONQ_NO_MEMORY. */
moonq_code page_finish(struct page *page);

/* The number that stands for a queue in a shared store's cursor. The catalog's queues come first, in its order. An
 * unlisted queue is numbered by its name, so that every process with this configuration agrees. */
int64_t page_queue_number(const struct queue *queue);

/* For finding the first queue from the number `from` on: whether `queue` is a better choice than `best`, which may be
 * NULL. */
bool page_queue_precedes(const struct queue *queue, const struct queue *best, int64_t from);

#endif
