/* Pages of the jobs in one state, each read from where that state keeps them. None needs the index. */
#include "store/memory/state.h"

/* The parts of a bookmark among ready or scheduled jobs. The rank is a heap's key, or 0 for a lane's `plain`. */
enum { LANE, HAS_BEGUN, RANK, TURN };

void browse_offer(struct page *page, moonq_job *job, struct page_cursor cursor) {
    bool matches = !(job->store_flags & MARK_FORGOTTEN) && filter_matches(page->read->filter, job);
    if (page_advance(page, matches, cursor) && matches) {
        page_add(page, job_snapshot(job));
    }
}

/* The entries after `from` whose keys are no higher than `last_key`. */
static void browse_heap(struct page *page, const struct heap *heap, struct page_cursor from, int64_t last_key) {
    if (page->is_closed) {
        return;
    }
    struct heap_entry entry = {from.parts[RANK], (uint64_t)from.parts[TURN]};
    struct heap_walk walk;
    heap_walk_open(&walk, heap, from.parts[HAS_BEGUN] ? &entry : NULL);
    while (!page->is_closed && heap_walk_next(&walk, &entry) && entry.key <= last_key) {
        browse_offer(page, entry.item,
                     (struct page_cursor){{from.parts[LANE], true, entry.key, (int64_t)entry.arrival}});
    }
    if (walk.has_failed) {
        page_fail(page);
    }
    heap_walk_close(&walk);
}

static void browse_plain(struct page *page, const struct lane *lane, int64_t index, uint64_t first_turn) {
    uint64_t position = first_turn > lane->first_turn ? first_turn - lane->first_turn : 0;
    for (; position < lane->plain.count && !page->is_closed; position++) {
        struct page_cursor next = {{index, true, 0, (int64_t)(lane->first_turn + position + 1)}};
        browse_offer(page, ring_at(&lane->plain, position), next);
    }
}

static void browse_lane(struct page *page, const struct lane *lane, struct page_cursor from) {
    const struct page_cursor plain = {{from.parts[LANE], true}};
    if (!from.parts[HAS_BEGUN] || from.parts[RANK] < 0) {
        browse_heap(page, &lane->ranked, from, -1);
        from = plain;
    }
    if (from.parts[RANK] == 0) {
        browse_plain(page, lane, from.parts[LANE], (uint64_t)from.parts[TURN]);
    }
    browse_heap(page, &lane->ranked, from, INT64_MAX);
}

static bool may_have_matches(const struct lane *lane, const moonq_filter *filter) {
    return lane->stats.jobs[filter->state] > 0 && (!filter->queue[0] || strcmp(filter->queue, lane->name) == 0);
}

static void browse_ready(const struct memory_store *store, struct page *page) {
    struct page_cursor from = page->cursor;
    for (uint64_t i = (uint64_t)from.parts[LANE]; i < store->lane_count && !page->is_closed; i++) {
        if (may_have_matches(&store->lanes[i], page->read->filter)) {
            browse_lane(page, &store->lanes[i], from);
        }
        from = (struct page_cursor){{(int64_t)i + 1}};
    }
}

/* The newest claim is first in the list, and there are no more of them than workers. */
static void browse_running(const struct memory_store *store, struct page *page) {
    uint64_t last_token = (uint64_t)page->cursor.parts[0];
    const struct store_claim *oldest = NULL;
    for (const struct store_claim *claim = store->claims.first; claim && claim->token > last_token;
         claim = claim->next) {
        oldest = claim;
    }
    for (const struct store_claim *claim = oldest; claim && !page->is_closed; claim = claim->previous) {
        browse_offer(page, claim->job, (struct page_cursor){{(int64_t)claim->token}});
    }
}

/* The bookmark is the turn of the last job that was looked at, plus one. Zero wraps round to the highest turn. */
static void browse_finished(const struct archive *archive, struct page *page) {
    uint64_t end_turn = (uint64_t)page->cursor.parts[0] - 1;
    uint64_t left = end_turn > archive->first_turn ? end_turn - archive->first_turn : 0;
    for (left = left < archive->jobs.count ? left : archive->jobs.count; left > 0 && !page->is_closed; left--) {
        struct page_cursor next = {{(int64_t)(archive->first_turn + left)}};
        browse_offer(page, ring_at(&archive->jobs, left - 1), next);
    }
}

static void browse_state(const struct memory_store *store, struct page *page, moonq_state state) {
    switch (state) {
    case MOONQ_STATE_SCHEDULED:
        browse_heap(page, &store->timers, page->cursor, INT64_MAX);
        break;
    case MOONQ_STATE_BLOCKED:
        bonds_browse_blocked(store, page);
        break;
    case MOONQ_STATE_READY:
        browse_ready(store, page);
        break;
    case MOONQ_STATE_RUNNING:
        browse_running(store, page);
        break;
    default:
        browse_finished(&store->archives[state - MOONQ_STATE_DONE], page);
    }
}

moonq_code browse_answer(const struct memory_store *store, struct store_read *read) {
    struct page page = page_open(&read->page);
    bool may_match = false;
    for (size_t i = 0; i < store->lane_count; i++) {
        may_match |= may_have_matches(&store->lanes[i], read->page.filter);
    }
    if (may_match) {
        browse_state(store, &page, read->page.filter->state);
    }
    return page_finish(&page) ? error_no_memory(read->request.error) : MOONQ_OK;
}
