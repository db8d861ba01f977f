/* The queries that have a filter. They go through the shards in turn, and through each a call at a time. The major
 * part of their position is the cursor within a shard, and the minor part is the index of that. */
#include "store/redis/state.h"

#include <stdlib.h>

static void write_name(struct wire *wire, const char *key, const char *name) {
    if (name[0]) {
        wire_text(wire_key(wire, key), name);
    }
}

void search_write_filter(struct wire *wire, const moonq_filter *filter) {
    wire_begin_map(wire_key(wire, "filter"));
    if (filter->has_id) {
        wire_begin_text(wire_key(wire, "id"));
        record_append_id(&wire->bytes, filter->id);
        wire_end(wire);
    }
    write_name(wire, "state", filter->has_state ? STATE_NAMES[filter->state] : "");
    write_name(wire, "queue", filter->queue);
    write_name(wire, "task", filter->task);
    write_name(wire, "tag", filter->tag);
    wire_end(wire);
}

static struct call begin_call(struct shard *shard, const struct store_query *query) {
    static const char *const ORDERS[] = {[STORE_CANCEL] = "cancel", [STORE_RETRY] = "retry", [STORE_PURGE] = "purge"};
    struct call call = {shard, "command", .tidies = query->position.major == 0};
    struct wire *wire = &call.argument;
    wire_begin_map(wire);
    search_write_filter(wire, query->filter);
    wire_integer(wire_key(wire, "cursor"), (int64_t)query->position.major);
    if (ORDERS[query->action]) {
        call.is_once = true;
        wire_text(wire_key(wire, "action"), ORDERS[query->action]);
    } else {
        call.operation = query->action == STORE_LIST ? "list" : "count_unfinished";
        call.only_reads = true;
        size_t left = query->limit > query->count ? query->limit - query->count : 0;
        wire_integer(wire_key(wire, "limit"), (int64_t)(left < INT32_MAX ? left : INT32_MAX));
        wire_flag(wire, "finds_deleted", query->recalls);
    }
    wire_end(wire);
    return call;
}

bool search_finds_id(struct redis_store *store, struct shard *shard, struct job_id id) {
    const moonq_filter filter = {.has_id = true, .id = id, .task = "?"};
    struct call call = begin_call(shard, &(struct store_query){STORE_LIST, .filter = &filter});
    call.tidies = false;
    bool is_found = call_make(store, &call) && !has(call.result, "is_missing");
    call_close(&call);
    return is_found;
}

/* The array doubles, so that a long list takes linear time. */
static size_t capacity_for(size_t count) {
    size_t capacity = 1;
    while (capacity <= count) {
        capacity *= 2;
    }
    return capacity;
}

bool search_take_jobs(struct redis_store *store, struct store_query *query, const msgpack_object *records) {
    moonq_job **jobs = reallocarray(query->jobs, capacity_for(query->count + count_of(records)), sizeof(moonq_job *));
    if (!jobs) {
        return lack_memory(store);
    }
    query->jobs = jobs;
    for (size_t i = 0; i < count_of(records) && (query->limit == 0 || query->count < query->limit); i++) {
        if (!(jobs[query->count] = record_read_job(store, item(records, i)))) {
            return false;
        }
        query_weigh(query, jobs[query->count++]);
    }
    jobs[query->count] = NULL;
    return true;
}

/* An id must be looked for everywhere, to tell a job that does not match from one that does not exist. */
static size_t find_shard(const struct redis_store *store, const moonq_filter *filter, size_t index) {
    for (; index < store->shards.count; index++) {
        const struct queue *queue = shard_at(store, index)->queue;
        if (!queue || filter->has_id || !filter->queue[0] || strcmp(filter->queue, queue->name) == 0) {
            break;
        }
    }
    return index;
}

bool search_consult_directory(struct redis_store *store, const moonq_filter *filter) {
    bool knows_shard = filter->queue[0] && find_shard(store, filter, 0) < store->shards.count;
    return (filter->has_id || knows_shard ? shards_try_directory : shards_consult_directory)(store);
}

/* A search for an id passes over the shards that are down. If the others lack it, it begins again when one is back. */
static enum stride end_search(struct redis_store *store, struct store_query *query) {
    if (!query->filter->has_id || query->errand.looked_at >= (int64_t)store->shards.count) {
        return STRIDE_IS_LAST;
    }
    query_withdraw_answer(query);
    query->errand.is_prepared = false;
    query->errand.looked_at = 0;
    query->position = (struct list_cursor){0};
    for (size_t i = 0; i < store->shards.count; i++) {
        if (shard_at(store, i)->is_down) {
            shard_await(store, shard_at(store, i));
            return STRIDE_HAS_FAILED;
        }
    }
    return STRIDE_GOES_ON;
}

static enum stride leave_shard(struct redis_store *store, struct store_query *query) {
    size_t next = find_shard(store, query->filter, query->position.minor + 1);
    if (next == store->shards.count) {
        return end_search(store, query);
    }
    query->position = (struct list_cursor){0, next};
    return STRIDE_GOES_ON;
}

static void take_counts(struct store_query *query, const msgpack_object *result) {
    query->count += size_of(member(result, "count"));
    query->key_conflicts += size_of(member(result, "key_conflicts"));
    query->start_wait_ns = max_i64(query->start_wait_ns, digits_of(text_of(member(result, "start_wait"))));
    if (has(result, "digest")) {
        query->digest = integer_of(member(result, "digest"));
    }
    if (has(result, "key_holder")) {
        id_parse(text_of(member(result, "key_holder")), &query->key_holder);
    }
}

/* An order is not over until all that it has ended has been announced. */
static enum stride move_on(struct redis_store *store, struct store_query *query, const struct call *call) {
    const msgpack_object *result = call->result;
    bool has_found_id = query->filter->has_id && !has(result, "is_missing");
    query->code = has_found_id ? MOONQ_OK : query->code;
    query->position.major = has(result, "cursor") ? size_of(member(result, "cursor")) : query->position.major;
    if (query->action == STORE_LIST && query_is_full(query, query->count)) {
        return STRIDE_IS_LAST;
    }
    if (!has(result, "is_over") || (!call->only_reads && news_is_pending(call->shard))) {
        return STRIDE_GOES_ON;
    }
    query->errand.looked_at++;
    return has_found_id ? STRIDE_IS_LAST : leave_shard(store, query);
}

/* A plain count includes the jobs that a large batch has yet to write, and an id names only one. */
static enum awaited choose_awaited(const struct store_query *query) {
    const moonq_filter *filter = query->filter;
    bool is_plain = !filter->has_state && !filter->task[0] && !filter->tag[0];
    return filter->has_id || (query->action == STORE_COUNT_UNFINISHED && is_plain) ? AWAITS_OWN : AWAITS_BATCHES;
}

static enum stride search_in(struct redis_store *store, struct store_query *query, struct shard *shard) {
    struct call call = begin_call(shard, query);
    call.awaits = choose_awaited(query);
    call.may_defer = true;
    enum stride stride = STRIDE_HAS_FAILED;
    if (call_make(store, &call) && (query->action != STORE_LIST || search_take_jobs(store, query, call.cargo))) {
        take_counts(query, call.result);
        news_catch_up(store, shard);
        store->may_have_written = false;
        stride = move_on(store, query, &call);
    } else if (shard->is_down && query->filter->has_id && query->position.major == 0 && !store->may_have_written) {
        stride = leave_shard(store, query);
    }
    call_close(&call);
    return stride;
}

enum stride search_advance(struct redis_store *store, struct store_query *query) {
    const msgpack_object none = value_null();
    if (!query->errand.is_prepared) {
        query->code = query->filter->has_id && query->action != STORE_COUNT_UNFINISHED ? MOONQ_NOT_FOUND : MOONQ_OK;
        if (!search_consult_directory(store, query->filter) ||
            (query->action == STORE_LIST && !search_take_jobs(store, query, &none))) {
            return STRIDE_HAS_FAILED;
        }
        query->errand.is_prepared = true;
    }
    query->position.minor = find_shard(store, query->filter, query->position.minor);
    if (query->position.minor >= store->shards.count) {
        return STRIDE_IS_LAST;
    }
    enum stride stride = search_in(store, query, shard_at(store, query->position.minor));
    if (stride == STRIDE_IS_LAST && query->code) {
        query_withdraw_answer(query);
    }
    return stride;
}
