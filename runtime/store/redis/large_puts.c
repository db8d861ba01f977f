/* A batch that is too large for one call. A process sends a shard one at a time. See lua/redis/staging.lua. */
#include "store/redis/state.h"

bool large_puts_have_begun(struct redis_store *store, const struct store_enqueue *enqueue) {
    return puts_destination(store, enqueue)->large.enqueue == enqueue;
}

void large_puts_forget(struct redis_store *store, const struct store_enqueue *enqueue) {
    if (large_puts_have_begun(store, enqueue)) {
        puts_destination(store, enqueue)->large = (struct large_batch){0};
    }
}

static void begin_staging(struct large_batch *large) {
    large->packing = puts_begin_packing(large->enqueue);
    large->chunks = 0;
}

static enum stride take_staging_result(struct redis_store *store, struct large_batch *large, const struct call *call) {
    store->may_have_written = has(call->result, "agenda");
    if (has(call->result, "is_full")) {
        puts_refuse_at_maxmemory(large->enqueue);
        return STRIDE_IS_LAST;
    }
    if (has(call->result, "is_torn")) {
        begin_staging(large);
    } else if (has(call->result, "agenda")) {
        large->agenda = integer_of(member(call->result, "agenda"));
        large->phase = LARGE_IS_COMMITTED;
    }
    return STRIDE_GOES_ON;
}

/* Sends the next chunk, or else commits them all. */
static enum stride send_next(struct redis_store *store, struct shard *shard) {
    struct large_batch *large = &shard->large;
    struct packing packing = large->packing;
    bool commits = packing.put == large->enqueue->item_count;
    struct call call = {shard, "stage_chunk", .is_harmless = !commits, .is_once = commits};
    struct wire *wire = &call.argument;
    wire_begin_map(wire);
    wire_integer(wire_key(wire, "number"), large->chunks);
    wire_flag(wire, "is_child", large->enqueue->items[0].parent);
    if (commits) {
        puts_begin_batch(store, wire_key(wire, "batch"), large->enqueue);
    } else {
        wire_begin_text(wire_key(wire, "chunk"));
        puts_pack(store, wire, large->enqueue, &packing);
    }
    wire_end(wire);
    wire_end(wire);
    enum stride stride = STRIDE_HAS_FAILED;
    if (call_make(store, &call)) {
        large->packing = packing;
        large->chunks++;
        stride = take_staging_result(store, large, &call);
    }
    call_close(&call);
    return stride;
}

/* A parent in another shard gets the records first, and is asked once more just before the commit. */
static enum stride stage(struct redis_store *store, struct shard *shard) {
    struct large_batch *large = &shard->large;
    struct store_enqueue *enqueue = large->enqueue;
    bool is_recorded = large->recorded == enqueue->item_count;
    bool asks_parent = !store->is_repeat && (!is_recorded || large->packing.put == enqueue->item_count);
    if (asks_parent && children_are_distant(store, enqueue)) {
        if (!children_record_distant(store, enqueue, false, &large->recorded)) {
            /* It begins again later, so that other batches need not wait for its parent's shard. */
            large_puts_forget(store, enqueue);
            return STRIDE_HAS_FAILED;
        }
        if (enqueue->request.code || !is_recorded) {
            return enqueue->request.code ? STRIDE_IS_LAST : STRIDE_GOES_ON;
        }
    }
    return send_next(store, shard);
}

/* Its verdicts come by mail. */
static enum stride await_writing(struct redis_store *store, struct shard *shard) {
    if (!news_await_agenda(store, shard, shard->large.agenda, true)) {
        return STRIDE_HAS_FAILED;
    }
    if (!shard->has_mail) {
        shard->large.phase = LARGE_IS_WRITTEN;
        shard->large.recorded = 0;
    }
    return STRIDE_GOES_ON;
}

enum stride large_puts_advance(struct redis_store *store, struct store_enqueue *enqueue) {
    struct shard *shard = puts_destination(store, enqueue);
    struct large_batch *large = &shard->large;
    if (large->enqueue && large->enqueue != enqueue) {
        return STRIDE_GOES_ON;
    }
    if (!large->enqueue) {
        *large = (struct large_batch){enqueue};
        begin_staging(large);
    }
    if (large->phase == LARGE_IS_STAGING) {
        return stage(store, shard);
    }
    if (large->phase == LARGE_IS_COMMITTED) {
        return await_writing(store, shard);
    }
    return children_confirm_distant(store, enqueue, &large->recorded) ? STRIDE_GOES_ON : STRIDE_IS_LAST;
}
