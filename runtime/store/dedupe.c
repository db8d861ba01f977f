#include "store/dedupe.h"

#include "core/name_table.h"
#include "store/requests.h"

#include <stdlib.h>

/* An item that has been checked, under the id that it came with. */
struct checked_item {
    struct id_entry entry;
    const struct enqueue_item *item;
};

/* One pass over the items. An item is also compared with the earlier items of its own enqueue. */
struct dedupe {
    const struct dedupe_lookups *lookups;
    void *store;
    struct checked_item *checked; /* NULL if no item can concern another */
    struct id_table checked_by_id;
    struct name_table unique_owners; /* the items that will own a unique key */
};

static const struct enqueue_item *find_earlier(const struct dedupe *dedupe, struct job_id id) {
    const struct checked_item *found =
        dedupe->checked ? (struct checked_item *)id_table_find(&dedupe->checked_by_id, id) : NULL;
    return found ? found->item : NULL;
}

static bool will_exist(const struct dedupe *dedupe, struct job_id id) {
    const struct enqueue_item *earlier = find_earlier(dedupe, id);
    return (earlier && !earlier->existed) || dedupe->lookups->has_job(dedupe->store, id);
}

static moonq_code check_dependencies(const struct dedupe *dedupe, const struct enqueue_item *item, moonq_error *error) {
    struct job_constraints *constraints = job_constraints(item->job);
    for (size_t i = 0; constraints && i < constraints->after_count; i++) {
        const struct enqueue_item *earlier = find_earlier(dedupe, constraints->after[i]);
        if (earlier) {
            constraints->after[i] = earlier->id;
        }
        if (!(item->outcomes && item->outcomes[i]) && !will_exist(dedupe, constraints->after[i])) {
            return refuse_missing_dependency(constraints->after[i], error);
        }
    }
    return MOONQ_OK;
}

static void check_unique_key(struct dedupe *dedupe, struct enqueue_item *item) {
    const struct job_constraints *constraints = job_constraints(item->job);
    const struct enqueue_item *earlier = name_table_get(&dedupe->unique_owners, item->job->queue, constraints->unique);
    struct unique_owner owner = {earlier ? earlier->id : item->id, OWNER_IS_WAITING};
    bool is_owned =
        earlier || dedupe->lookups->find_unique_owner(dedupe->store, item->job->queue, constraints->unique, &owner);
    item->supersedes = is_owned && constraints->replaces && owner.status == OWNER_IS_RUNNING;
    if (is_owned && !item->supersedes) {
        item->existed = true;
        item->replaces = constraints->replaces && owner.status == OWNER_IS_WAITING;
        item->id = owner.id;
    }
}

/* `same_id` is NULL, or an earlier item with this item's id. If the id is taken by a job that came without an
 * idempotency key, the key is neither compared nor recorded. */
static moonq_code check_idempotency_key(const struct dedupe *dedupe, struct enqueue_item *item,
                                        const struct enqueue_item *same_id, moonq_error *error) {
    int64_t known_digest =
        same_id ? job_digest(same_id->job) : dedupe->lookups->find_idempotency_key(dedupe->store, item->id, &item->id);
    item->existed |= known_digest != 0;
    item->has_new_key = !item->existed;
    return known_digest != 0 && known_digest != job_digest(item->job) ? refuse_reused_key(error) : MOONQ_OK;
}

static moonq_code check_item(struct dedupe *dedupe, struct enqueue_item *item, moonq_error *error) {
    const struct job_constraints *constraints = job_constraints(item->job);
    const struct enqueue_item *same_id = item->may_exist ? find_earlier(dedupe, item->job->entry.id) : NULL;
    item->id = same_id ? same_id->id : item->job->entry.id;
    item->replaces = false;
    item->supersedes = false;
    item->has_new_key = false;
    item->existed = same_id || (item->may_exist && dedupe->lookups->has_job(dedupe->store, item->id)) ||
                    (item->tick && !dedupe->lookups->is_tick_due(dedupe->store, item->tick));
    bool has_idempotency_key = item->may_exist && job_digest(item->job) != 0;
    moonq_code code = has_idempotency_key ? check_idempotency_key(dedupe, item, same_id, error) : MOONQ_OK;
    if (code) {
        return code;
    }
    if (!item->existed && constraints && constraints->unique) {
        check_unique_key(dedupe, item);
    }
    if (item->existed) {
        return MOONQ_OK;
    }
    if (constraints && constraints->unique && dedupe->checked &&
        !name_table_set(&dedupe->unique_owners, item->job->queue, constraints->unique, item)) {
        return error_no_memory(error);
    }
    return check_dependencies(dedupe, item, error);
}

moonq_code dedupe_items(struct enqueue_item *items, size_t count, const struct dedupe_lookups *lookups, void *store,
                        moonq_error *error) {
    struct dedupe dedupe = {lookups, store};
    bool any_needs_dedupe = false;
    for (size_t i = 0; i < count; i++) {
        any_needs_dedupe |= item_needs_dedupe(&items[i]);
    }
    if (count > 1 && any_needs_dedupe && !(dedupe.checked = calloc(count, sizeof *dedupe.checked))) {
        return error_no_memory(error);
    }
    moonq_code code = MOONQ_OK;
    for (size_t i = 0; i < count && !code; i++) {
        code = check_item(&dedupe, &items[i], error);
        if (dedupe.checked && !find_earlier(&dedupe, items[i].job->entry.id)) {
            dedupe.checked[i] = (struct checked_item){{items[i].job->entry.id}, &items[i]};
            id_table_add(&dedupe.checked_by_id, &dedupe.checked[i].entry);
        }
        if (lookups->after_each_item) {
            lookups->after_each_item(store);
        }
    }
    name_table_close(&dedupe.unique_owners, NULL);
    id_table_close(&dedupe.checked_by_id);
    free(dedupe.checked);
    return code;
}
