/* A browse goes through the shards in turn, and through each a call at a time, until its page is closed. */
#include "store/page.h"
#include "store/redis/state.h"

#include <inttypes.h>

/* The parts of a bookmark, as in lua/redis/list_page.lua. On Cluster, the first chooses the shard instead. */
enum { QUEUE, STAGE, MAJOR, MINOR };

/* A Lua number holds these exactly. */
static const int64_t LARGEST_QUEUE = INT64_C(1) << 52;
static const int64_t LARGEST_MINOR = 9999999999999;

static int64_t within(int64_t number, int64_t largest) {
    return max_i64(-largest, min_i64(number, largest));
}

/* The first that may have matches, from the bookmark's on, to which that is moved. NULL if none is left. */
static struct shard *enter_shard(const struct redis_store *store, struct store_query *query) {
    if (!is_cluster(store)) {
        return home_shard(store);
    }
    struct shard *first = NULL;
    for (size_t i = 0; i < store->shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        if ((!query->filter->queue[0] || strcmp(query->filter->queue, shard->queue->name) == 0) &&
            page_comes_sooner(shard->queue, first ? first->queue : NULL, query->bookmark.parts[QUEUE])) {
            first = shard;
        }
    }
    if (first && page_number_queue(first->queue) != query->bookmark.parts[QUEUE]) {
        query->bookmark = (struct page_cursor){{page_number_queue(first->queue)}};
    }
    return first;
}

static void write_bookmark(struct wire *wire, const struct shard *shard, const int64_t *parts) {
    wire_begin_map(wire_key(wire, "cursor"));
    wire_integer(wire_key(wire, "queue"), shard->queue ? 0 : within(parts[QUEUE], LARGEST_QUEUE));
    wire_integer(wire_key(wire, "stage"), within(parts[STAGE], INT32_MAX));
    wire_begin_text(wire_key(wire, "major"));
    buffer_format(&wire->bytes, "%0*" PRId64, TIME_DIGITS, parts[MAJOR]);
    wire_end(wire);
    wire_integer(wire_key(wire, "minor"), within(parts[MINOR], LARGEST_MINOR));
    wire_end(wire);
}

static void read_bookmark(const msgpack_object *bookmark, const struct shard *shard, int64_t *parts) {
    parts[QUEUE] = shard->queue ? parts[QUEUE] : integer_of(member(bookmark, "queue"));
    parts[STAGE] = integer_of(member(bookmark, "stage"));
    parts[MAJOR] = digits_of(text_of(member(bookmark, "major")));
    parts[MINOR] = integer_of(member(bookmark, "minor"));
}

static void write_request(const struct redis_store *store, struct call *call, const struct store_query *query) {
    struct wire *wire = &call->argument;
    size_t limit = query->limit > 0 && query->limit < BROWSE_REACH ? query->limit : BROWSE_REACH;
    wire_begin_map(wire);
    search_write_filter(wire, query->filter);
    write_bookmark(wire, call->shard, query->bookmark.parts);
    wire_integer(wire_key(wire, "limit"), (int64_t)(limit - query->count));
    wire_integer(wire_key(wire, "scan_limit"), BROWSE_REACH - query->errand.looked_at);
    wire_begin_list(wire_key(wire, "queues"));
    if (call->shard->queue) {
        wire_text(wire, call->shard->queue->name);
    }
    for (size_t i = 0; !call->shard->queue && i < store->setup.catalog->queue_count; i++) {
        wire_text(wire, store->lanes[i].queue->name);
    }
    wire_end(wire);
    wire_end(wire);
}

static enum stride move_on(const struct redis_store *store, struct store_query *query, const struct call *call) {
    query->errand.looked_at += integer_of(member(call->result, "scanned"));
    read_bookmark(member(call->result, "cursor"), call->shard, query->bookmark.parts);
    if (!has(call->result, "is_over")) {
        bool is_full = has(call->result, "is_full") || query_is_heavy(query);
        return is_full || query->errand.looked_at >= BROWSE_REACH ? STRIDE_IS_LAST : STRIDE_GOES_ON;
    }
    if (is_cluster(store)) {
        query->bookmark = (struct page_cursor){{query->bookmark.parts[QUEUE] + 1}};
    }
    query->is_over = !is_cluster(store) || !enter_shard(store, query);
    return query->is_over || query_is_heavy(query) ? STRIDE_IS_LAST : STRIDE_GOES_ON;
}

enum stride pages_advance(struct redis_store *store, struct store_query *query) {
    const msgpack_object none = value_null();
    if (!query->errand.is_prepared) {
        if (!search_consult_directory(store, query->filter) || !search_take_jobs(store, query, &none)) {
            return STRIDE_HAS_FAILED;
        }
        query->errand.is_prepared = true;
    }
    struct call call = {enter_shard(store, query), "list_page",    .only_reads = true,
                        .may_defer = true,         .tidies = true, .awaits = AWAITS_OWN};
    query->is_over = !call.shard;
    if (query->is_over) {
        return STRIDE_IS_LAST;
    }
    write_request(store, &call, query);
    bool succeeded = call_make(store, &call) && search_take_jobs(store, query, call.cargo);
    enum stride stride = succeeded ? move_on(store, query, &call) : STRIDE_HAS_FAILED;
    call_close(&call);
    return stride;
}
