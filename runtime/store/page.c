#include "store/page.h"

#include "store/common.h"

bool page_pass(struct page *page, bool matches, struct page_cursor bookmark) {
    bool is_full = query_is_full(page->query, page->jobs.count);
    if (page->is_closed || page->looked_at == BROWSE_REACH || (matches && is_full)) {
        page->is_closed = true;
        return false;
    }
    page->looked_at++;
    page->bookmark = bookmark;
    return true;
}

void page_add(struct page *page, moonq_job *snapshot) {
    if (!snapshot || !ring_push(&page->jobs, snapshot)) {
        job_release(snapshot);
        page_fail(page);
        return;
    }
    query_weigh(page->query, snapshot);
}

moonq_code page_finish(struct page *page) {
    struct store_query *query = page->query;
    if (page->has_failed || !ring_push(&page->jobs, NULL)) {
        while (page->jobs.count > 0) {
            job_release(ring_pop(&page->jobs));
        }
        ring_free(&page->jobs);
        return MOONQ_NO_MEMORY;
    }
    /* Nothing has been taken out of the ring, so it is a plain array. */
    query->jobs = (moonq_job **)page->jobs.items;
    query->count = page->jobs.count - 1;
    query->bookmark = page->bookmark;
    query->is_over = !page->is_closed;
    return MOONQ_OK;
}

/* The hash is FNV-1a. */
int64_t page_number_queue(const struct queue *queue) {
    if (queue->index != UNLISTED_QUEUE) {
        return (int64_t)queue->index;
    }
    uint64_t hash = UINT64_C(0xCBF29CE484222325);
    for (const char *next = queue->name; *next; next++) {
        hash = (hash ^ (uint8_t)*next) * UINT64_C(0x100000001B3);
    }
    const uint64_t first_unlisted = UINT64_C(1) << 48;
    return (int64_t)(first_unlisted + hash % first_unlisted);
}

bool page_comes_sooner(const struct queue *queue, const struct queue *best, int64_t from) {
    int64_t number = page_number_queue(queue);
    return number >= from && (!best || number < page_number_queue(best));
}
