/* What a browse has found so far. A store shows it the jobs in order, for as long as it takes them. */
#ifndef MOONQ_STORE_PAGE_H
#define MOONQ_STORE_PAGE_H

#include "base/ring.h"
#include "store/store.h"

struct page {
    struct store_query *query;
    struct page_cursor bookmark; /* past the last job that it has taken in */
    struct ring jobs;
    size_t looked_at;
    bool is_closed;  /* a job is left for the next page */
    bool has_failed; /* for lack of memory */
};

static inline struct page page_open(struct store_query *query) {
    return (struct page){.query = query, .bookmark = query->bookmark};
}

static inline void page_fail(struct page *page) {
    page->has_failed = true;
    page->is_closed = true;
}

/* Moves the page past one more job, to `bookmark`, or closes it and returns false. A full page still passes over jobs
 * that do not match, so that the one with the last match can tell that the browse is over. */
bool page_pass(struct page *page, bool matches, struct page_cursor bookmark);

/* Takes the snapshot of a match that has been passed. NULL stands for a lack of memory. */
void page_add(struct page *page, moonq_job *snapshot);

/* Gives the query its answer, or after a failure frees the jobs and leaves the query as it was. */
moonq_code page_finish(struct page *page);

/* A queue in a shared store's bookmark. Those of the catalog come first, in its order. An unlisted one is numbered by
 * its name, so that every process with this configuration agrees. */
int64_t page_number_queue(const struct queue *queue);

/* For finding the first queue from a number on: whether this one is a better choice than `best`, which may be NULL. */
bool page_comes_sooner(const struct queue *queue, const struct queue *best, int64_t from);

#endif
