/* Checking on the jobs that futures wait for, after a server may have lost data. Each shard is asked about them all,
 * since an id does not tell its queue. A job that none has will never end, and the listener is told so. */
#include "store/redis/state.h"

#include <stdlib.h>

enum { IDS_A_CALL = 200 };

void watches_close(struct redis_store *store) {
    struct watch_check *check = &store->watches;
    id_table_close(&check->unaccounted);
    free(check->entries);
    *check = (struct watch_check){.is_due = check->is_due};
}

void watches_account_for(struct redis_store *store, struct job_id id) {
    struct id_table *unaccounted = &store->watches.unaccounted;
    for (struct id_entry *entry; store->watches.count > 0 && (entry = id_table_find(unaccounted, id));) {
        id_table_remove(unaccounted, entry);
    }
}

/* Without memory it stays due. */
static void begin(struct redis_store *store) {
    const struct store_listener *listener = &store->io.setup.listener;
    struct watch_check *check = &store->watches;
    struct buffer ids = {0};
    watches_close(store);
    if (listener->list_awaited) {
        listener->list_awaited(listener->context, &ids);
    }
    size_t count = ids.size / sizeof(struct job_id);
    check->entries = count > 0 ? calloc(count, sizeof *check->entries) : NULL;
    check->is_due = ids.failed || (count > 0 && !check->entries);
    for (; !check->is_due && check->count < count; check->count++) {
        check->entries[check->count].id = ((const struct job_id *)ids.data)[check->count];
        id_table_add(&check->unaccounted, &check->entries[check->count]);
    }
    for (size_t i = 0; i < store->shards.count; i++) {
        shard_at(store, i)->watches_checked = 0;
    }
    buffer_free(&ids);
}

/* Then the next trip announces its end. */
static bool is_settled_here(const struct redis_store *store, struct job_id id) {
    const struct store_claim *claim = store->io.claims.first;
    while (claim && !(redis_claim_of(claim)->stage == STAGE_WRITTEN && id_equals(claim->job->entry.id, id))) {
        claim = claim->next;
    }
    return claim != NULL;
}

static bool take_answer(struct redis_store *store, struct job_id id, const msgpack_object *answer) {
    bool has_ended = count_of(answer) > 0;
    bool is_news = id_table_find(&store->watches.unaccounted, id) && has_ended && !is_settled_here(store, id);
    if (is_news && !news_read_ending(store, answer)) {
        return false;
    }
    if (is_present(answer)) {
        watches_account_for(store, id);
    }
    return true;
}

/* The end of a job that has been deleted since may be in the mail, so the answers count only if that has all come. */
static void ask(struct redis_store *store, struct shard *shard) {
    const struct watch_check *check = &store->watches;
    const struct id_entry *entries = check->entries + shard->watches_checked;
    size_t left = check->count - shard->watches_checked;
    struct call call = {shard, "rewatch", .only_reads = true, .may_defer = true};
    wire_begin_list(&call.argument);
    for (size_t i = 0; i < left && i < IDS_A_CALL; i++) {
        wire_begin_text(&call.argument);
        record_append_id(&call.argument.bytes, entries[i].id);
        wire_end(&call.argument);
    }
    wire_end(&call.argument);
    size_t answered = call_make(store, &call) && !shard->has_mail ? count_of(call.cargo) : 0;
    for (size_t i = 0; i < answered && i < left && take_answer(store, entries[i].id, item(call.cargo, i)); i++) {
        shard->watches_checked++;
    }
    call_close(&call);
    news_announce_endings(store);
}

static void end(struct redis_store *store) {
    const struct store_listener *listener = &store->io.setup.listener;
    const struct id_table *unaccounted = &store->watches.unaccounted;
    for (const struct id_entry *entry = NULL; listener->job_missing && (entry = id_table_next(unaccounted, entry));) {
        listener->job_missing(listener->context, entry->id);
    }
    watches_close(store);
}

bool watches_attend(struct redis_store *store) {
    const struct watch_check *check = &store->watches;
    if (check->is_due && store->endings.count == 0) {
        begin(store);
    }
    if (check->is_due || check->count == 0) {
        return false;
    }
    bool is_over = true;
    for (size_t i = 0; i < store->shards.count; i++) {
        struct shard *shard = shard_at(store, i);
        bool is_left = shard->listens && shard->watches_checked < check->count;
        if (is_left && shard->failures == 0 && !shard->is_doubted) {
            ask(store, shard);
            return true;
        }
        is_over &= !is_left;
    }
    if (is_over) {
        end(store);
    }
    return false;
}
