#include "store/page.h"

#include "store/requests.h"

bool page_advance(struct page *page, bool matches, struct page_cursor cursor) {
    bool is_full = job_list_is_full(&page->read->found, page->jobs.count);
    if (page->is_closed || page->scanned_count == PAGE_SCAN_LIMIT || (matches && is_full)) {
        page->is_closed = true;
        return false;
    }
    page->scanned_count++;
    page->cursor = cursor;
    return true;
}

void page_add(struct page *page, moonq_job *snapshot) {
    if (!snapshot || !ring_push(&page->jobs, snapshot)) {
        job_release(snapshot);
        page_fail(page);
        return;
    }
    page->read->found.bytes += job_kept_bytes(snapshot);
}

moonq_code page_finish(struct page *page) {
    struct read_page *read = page->read;
    if (page->has_failed || !ring_push(&page->jobs, NULL)) {
        while (page->jobs.count > 0) {
            job_release(ring_pop(&page->jobs));
        }
        ring_free(&page->jobs);
        return MOONQ_NO_MEMORY;
    }
    /* Nothing has been taken out of the ring, so it is a plain array. */
    read->found.jobs = (moonq_job **)page->jobs.items;
    read->found.count = page->jobs.count - 1;
    read->cursor = page->cursor;
    read->is_last = !page->is_closed;
    return MOONQ_OK;
}

/* The hash is FNV-1a. */
int64_t page_queue_number(const struct queue *queue) {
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

bool page_queue_precedes(const struct queue *queue, const struct queue *best, int64_t from) {
    int64_t number = page_queue_number(queue);
    return number >= from && (!best || number < page_queue_number(best));
}
