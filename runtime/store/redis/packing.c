/* Puts as lua/redis/insert.lua takes them. */
#include "store/dedupe.h"
#include "store/redis/state.h"

enum { WEIGHT_OF_A_RUN = 10, WEIGHT_OF_A_DEPENDENCY = 5 };

bool put_is_plain(const struct enqueue_item *put) {
    return put->job->state == MOONQ_STATE_READY && !item_needs_dedupe(put) && !record_is_bulky(put->job);
}

static const char *tag_or_empty(const moonq_job *job) {
    return job_tag(job) ? job_tag(job) : "";
}

bool puts_are_alike(const struct enqueue_item *one, const struct enqueue_item *other) {
    return one->job->queue == other->job->queue && one->has_future == other->has_future &&
           one->uses_producer_capacity == other->uses_producer_capacity &&
           job_priority(one->job) == job_priority(other->job) &&
           strcmp(tag_or_empty(one->job), tag_or_empty(other->job)) == 0;
}

static size_t count_dependencies(const struct enqueue_item *put) {
    return job_constraints(put->job) ? job_constraints(put->job)->after_count : 0;
}

static const moonq_job *outcome_at(const struct enqueue_item *put, size_t position) {
    return position < put->outcome_count ? put->outcomes[position] : NULL;
}

/* ---- Weighing ---- */

size_t put_weigh(const struct enqueue_item *put, const struct enqueue_item *previous) {
    size_t weight = 1 + (put->job->payload_size + count_dependencies(put) * ID_BYTES) / BYTES_A_WEIGHT;
    if (!put_is_plain(put)) {
        return weight + WEIGHT_OF_A_SPECIAL_JOB;
    }
    return weight + (previous && put_is_plain(previous) && puts_are_alike(previous, put) ? 0 : WEIGHT_OF_A_RUN);
}

static size_t weigh_dependency(const struct enqueue_item *put, size_t position) {
    const moonq_job *outcome = outcome_at(put, position);
    return WEIGHT_OF_A_DEPENDENCY + (outcome && outcome->result ? outcome->result->value.size / BYTES_A_WEIGHT : 0);
}

size_t puts_weigh(const struct store_enqueue *enqueue) {
    size_t weight = 0;
    for (size_t i = 0; i < enqueue->item_count && weight <= MOST_WEIGHT; i++) {
        const struct enqueue_item *put = &enqueue->items[i];
        weight += put_weigh(put, i > 0 ? put - 1 : NULL);
        for (size_t position = 0; position < count_dependencies(put) && weight <= MOST_WEIGHT; position++) {
            weight += weigh_dependency(put, position);
        }
    }
    return weight;
}

bool puts_are_large(const struct store_enqueue *enqueue) {
    return (enqueue->item_count > 1 || count_dependencies(enqueue->items) > 0) && puts_weigh(enqueue) > MOST_WEIGHT;
}

/* ---- Packing ---- */

static void write_room(const struct redis_store *store, struct wire *wire, const struct enqueue_item *put) {
    int64_t capacity = store->lanes[put->job->queue->index].settings->capacity;
    if (capacity != UNSET) {
        uint64_t for_feeder = producer_capacity((uint64_t)capacity, (uint64_t)store->io.setup.settings->workers);
        wire_integer(wire_key(wire, "room"), put->uses_producer_capacity ? (int64_t)for_feeder : capacity);
    }
}

static void begin_put(const struct redis_store *store, struct wire *wire, const struct enqueue_item *put,
                      size_t index) {
    wire_begin_map(wire);
    wire_integer(wire_key(wire, "index"), (int64_t)index);
    wire_text(wire_key(wire, "queue"), put->job->queue->name);
    wire_flag(wire, "is_watched", put->has_future);
    write_room(store, wire, put);
}

void run_begin(struct redis_store *store, struct wire *wire, const struct enqueue_item *first, size_t index,
               bool is_named) {
    begin_put(store, wire, first, index);
    wire_begin_text(wire_key(wire, "priority"));
    buffer_format(&wire->bytes, "%d", job_priority(first->job));
    wire_end(wire);
    wire_text(wire_key(wire, "tag"), tag_or_empty(first->job));
    wire_flag(wire, "are_named", is_named);
    wire_begin_list(wire_key(wire, "bodies"));
}

static void write_bond(struct wire *wire, const moonq_job *job) {
    const struct job_constraints *constraints = job_constraints(job);
    wire_begin_map(wire_key(wire, "bond"));
    wire_time(wire_key(wire, "due"), job_scheduled_ns(job));
    wire_integer(wire_key(wire, "after"), (int64_t)constraints->after_count);
    if (constraints->key) {
        wire_text(wire_key(wire, "key"), constraints->key);
    }
    if (constraints->unique) {
        wire_text(wire_key(wire, "unique"), constraints->unique);
        wire_time(wire_key(wire, "unique_for"), constraints->unique_for_ns);
        wire_flag(wire, "replaces", constraints->replaces);
    }
    wire_end(wire);
}

static void write_job(struct redis_store *store, struct wire *wire, const moonq_job *job) {
    record_write_body(store, wire_key(wire, "body"), job);
    wire_time(wire_key(wire, "due"), job->due_ns);
    if (record_is_bulky(job)) {
        record_write_bulk(wire_key(wire, "bulk"), job);
    }
    if (job_constraints(job)) {
        write_bond(wire, job);
    }
}

static void write_special(struct redis_store *store, struct wire *wire, const struct enqueue_item *put,
                          const struct packing *packing) {
    begin_put(store, wire, put, packing->put);
    write_job(store, wire, put->job);
    if (packing->records_children) {
        children_write_key(wire_key(wire, "record"), put);
    }
    wire_flag(wire, "may_exist", put->may_exist);
    if (job_digest(put->job) != 0) {
        wire_integer(wire_key(wire, "digest"), job_digest(put->job));
        wire_time(wire_key(wire, "remember"), job_options(put->job)->remember_ns);
    }
    if (put->tick) {
        wire_begin_map(wire_key(wire, "tick"));
        wire_text(wire_key(wire, "schedule"), put->tick->schedule);
        wire_time(wire_key(wire, "time"), put->tick->wall_ns);
        wire_flag(wire, "overlaps", put->tick->overlaps);
        wire_end(wire);
    }
    wire_end(wire);
}

static void write_dependency(struct wire *wire, const struct enqueue_item *put, size_t position) {
    const moonq_job *outcome = outcome_at(put, position);
    wire_begin_map(wire);
    wire_begin_text(wire_key(wire, "after"));
    record_append_id(&wire->bytes, job_constraints(put->job)->after[position]);
    wire_end(wire);
    if (outcome && outcome->state == MOONQ_STATE_DONE) {
        record_write_report(wire_key(wire, "outcome"), outcome->result);
    } else {
        wire_flag(wire, "outcome", outcome != NULL);
    }
    wire_end(wire);
}

static void pack_run(struct redis_store *store, struct wire *wire, const struct store_enqueue *enqueue,
                     struct packing *packing) {
    const struct enqueue_item *first = &enqueue->items[packing->put];
    size_t left = enqueue->item_count - packing->put;
    const struct enqueue_item *end = first + (left < LONGEST_RUN ? left : LONGEST_RUN);
    run_begin(store, wire, first, packing->put, packing->names_jobs);
    for (const struct enqueue_item *put = first;
         put < end && put_is_plain(put) && puts_are_alike(first, put) && packing->weight <= MOST_WEIGHT; put++) {
        record_write_body(store, wire, put->job);
        packing->weight += put_weigh(put, packing->put > 0 ? put - 1 : NULL);
        packing->put++;
    }
    wire_end(wire);
    if (packing->records_children) {
        children_write_records(wire_key(wire, "records"), first, (size_t)(&enqueue->items[packing->put] - first), true);
    }
    wire_end(wire);
}

static size_t weigh_part(const struct enqueue_item *put, size_t part) {
    return part == 0 ? put_weigh(put, NULL) : weigh_dependency(put, part - 1);
}

static void pack_part(struct redis_store *store, struct wire *wire, const struct enqueue_item *put,
                      struct packing *packing) {
    if (packing->part == 0) {
        write_special(store, wire, put, packing);
    } else {
        write_dependency(wire, put, packing->part - 1);
    }
    packing->weight += weigh_part(put, packing->part);
    packing->part++;
    if (packing->part > count_dependencies(put)) {
        packing->put++;
        packing->part = 0;
    }
}

struct packing puts_begin_packing(const struct store_enqueue *enqueue) {
    struct packing packing = {0};
    for (size_t i = 0; i < enqueue->item_count; i++) {
        packing.names_jobs |= enqueue->items[i].may_exist || count_dependencies(&enqueue->items[i]) > 0;
    }
    return packing;
}

void puts_pack(struct redis_store *store, struct wire *wire, const struct store_enqueue *enqueue,
               struct packing *packing) {
    packing->weight = 0;
    packing->records_children = enqueue->items[0].child_key && !children_are_distant(store, enqueue);
    wire_begin_list(wire);
    while (packing->put < enqueue->item_count && packing->weight <= MOST_WEIGHT) {
        const struct enqueue_item *put = &enqueue->items[packing->put];
        if (put_is_plain(put)) {
            pack_run(store, wire, enqueue, packing);
        } else if (packing->weight == 0 || packing->weight + weigh_part(put, packing->part) <= MOST_WEIGHT) {
            pack_part(store, wire, put, packing);
        } else {
            break;
        }
    }
    wire_end(wire);
}

void follow_up_pack(struct redis_store *store, struct wire *wire, const moonq_job *job) {
    wire_begin_map(wire);
    wire_text(wire_key(wire, "queue"), job->queue->name);
    wire_begin_text(wire_key(wire, "put"));
    wire_begin_map(wire);
    write_job(store, wire, job);
    wire_end(wire);
    wire_end(wire);
    wire_end(wire);
}
