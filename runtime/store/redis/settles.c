/* Settles as lua/redis/ack.lua takes them: in runs that are alike, with all that is to be written worked out. */
#include "store/redis/state.h"

enum { WEIGHT_OF_A_RUN = 20, WEIGHT_OF_A_RELEASE = 5 };

struct settling {
    const struct store_ack *settle;
    struct next_state next_state;
};

/* The settles that go into one run. */
struct run {
    struct buffer members; /* of struct settling */
    size_t weight;         /* of the whole call */
};

static const struct settling *first_in(const struct run *run) {
    return (const struct settling *)run->members.data;
}

static const struct settling *end_of(const struct run *run) {
    return run->members.data ? first_in(run) + run->members.size / sizeof(struct settling) : NULL;
}

static bool is_retry(const struct settling *settling) {
    return settling->next_state.state == MOONQ_STATE_SCHEDULED && settling->settle->decision.is_retry;
}

static bool is_snooze(const struct settling *settling) {
    return !state_is_final(settling->next_state.state) && settling->settle->decision.is_snooze;
}

static bool are_alike(const struct settling *one, const struct settling *other) {
    const struct store_claim *claims[] = {one->settle->claim, other->settle->claim};
    bool have_one_list = job_priority(claims[0]->job) == job_priority(claims[1]->job) &&
                         claims[0]->crash_count == claims[1]->crash_count;
    return one->next_state.state == other->next_state.state && claims[0]->job->queue == claims[1]->job->queue &&
           is_retry(one) == is_retry(other) && is_snooze(one) == is_snooze(other) &&
           (one->next_state.state != MOONQ_STATE_READY || have_one_list);
}

static bool holds_outcome(const struct job_result *result) {
    return result && (result->kind != MOONQ_KIND_NONE || result->value.size > 0);
}

static size_t size_of_report(const struct job_result *result) {
    return result ? result->message.size + result->traceback.size + result->value.size : 0;
}

/* The payload is copied if another process watches the job. */
static size_t weigh(const struct store_ack *settle) {
    const moonq_job *job = settle->claim->job;
    size_t bytes = job->payload_size + size_of_report(settle->result);
    bytes += settle->failure_job ? settle->failure_job->payload_size : 0;
    return 1 + bytes / BYTES_A_WEIGHT + (job_constraints(job) ? WEIGHT_OF_A_RELEASE : 0) +
           (settle->failure_job ? WEIGHT_OF_A_SPECIAL_JOB : 0);
}

/* What it counts for against `keep`'s bytes. */
static int64_t count_kept_bytes(const struct settling *settling) {
    const moonq_job *job = settling->settle->claim->job;
    return (int64_t)(job->payload_size +
                     size_of_report(settling->next_state.takes_result ? settling->settle->result : job->result));
}

/* As in lua/redis/retention.lua and scheduled.lua. */
static void write_member(struct wire *wire, const struct settling *settling) {
    const struct store_claim *claim = settling->settle->claim;
    const moonq_job *job = claim->job;
    struct buffer *text = &wire->bytes;
    wire_begin_text(wire);
    append_digits(text, settling->next_state.time_ns, TIME_DIGITS);
    append_digits(text, redis_claim_of(claim)->place, PLACE_DIGITS);
    if (settling->next_state.state == MOONQ_STATE_SCHEDULED) {
        buffer_format(text, "%d%c%s", job_priority(job), '\0', job->queue->name);
    } else {
        record_append_id(text, job->entry.id);
        buffer_append(text, job->queue->name, strlen(job->queue->name) + 1);
        buffer_append_text(text, job_tag(job) ? job_tag(job) : "");
        if (count_kept_bytes(settling) > 0) {
            buffer_append_byte(text, '\0');
            append_digits(text, count_kept_bytes(settling), 1);
        }
    }
    wire_end(wire);
}

static void write_states(struct wire *wire, const struct run *run) {
    wire_begin_list(wire_key(wire, "places"));
    for (const struct settling *each = first_in(run); each != end_of(run); each++) {
        wire_place(wire, redis_claim_of(each->settle->claim)->place);
    }
    wire_end(wire);
    wire_begin_list(wire_key(wire, "statuses"));
    for (const struct settling *each = first_in(run); each != end_of(run); each++) {
        record_write_status(wire, each->settle->claim, each->next_state);
    }
    wire_end(wire);
    int64_t bytes = 0;
    wire_begin_list(wire_key(wire, "members"));
    for (const struct settling *each = first_in(run); each != end_of(run); each++) {
        if (each->next_state.state != MOONQ_STATE_READY) {
            write_member(wire, each);
            bytes += count_kept_bytes(each);
        }
    }
    wire_end(wire);
    wire_integer(wire_key(wire, "bytes"), bytes);
}

static void write_outcomes(struct redis_store *store, struct wire *wire, const struct run *run) {
    wire_begin_list(wire_key(wire, "reports"));
    for (const struct settling *each = first_in(run); each != end_of(run); each++) {
        if (each->next_state.takes_result && holds_outcome(each->settle->result)) {
            wire_place(wire, redis_claim_of(each->settle->claim)->place);
            record_write_report(wire, each->settle->result);
        }
    }
    wire_end(wire);
    wire_begin_list(wire_key(wire, "cleared"));
    for (const struct settling *each = first_in(run); each != end_of(run); each++) {
        const struct store_claim *claim = each->settle->claim;
        if (each->next_state.takes_result && !holds_outcome(each->settle->result) &&
            holds_outcome(claim->job->result)) {
            wire_place(wire, redis_claim_of(claim)->place);
        }
    }
    wire_end(wire);
    wire_begin_list(wire_key(wire, "failure_jobs"));
    for (const struct settling *each = first_in(run); each != end_of(run); each++) {
        if (each->settle->failure_job && each->next_state.state == MOONQ_STATE_FAILED) {
            follow_up_pack(store, wire, each->settle->failure_job);
        }
    }
    wire_end(wire);
}

static void write_run(struct redis_store *store, struct wire *wire, const struct run *run,
                      const struct settling *first) {
    const struct store_claim *claim = first->settle->claim;
    wire_begin_map(wire);
    wire_text(wire_key(wire, "queue"), claim->job->queue->name);
    wire_text(wire_key(wire, "state"), STATE_NAMES[first->next_state.state]);
    wire_flag(wire, "is_retry", is_retry(first));
    wire_flag(wire, "is_snooze", is_snooze(first));
    wire_begin_text(wire_key(wire, "priority"));
    buffer_format(&wire->bytes, "%d", job_priority(claim->job));
    wire_end(wire);
    wire_integer(wire_key(wire, "crash_count"), claim->crash_count);
    write_states(wire, run);
    write_outcomes(store, wire, run);
    wire_end(wire);
    wire->bytes.failed |= run->members.failed;
}

static bool is_unsent(struct redis_store *store, const struct store_ack *settle, const struct shard *shard) {
    return redis_claim_of(settle->claim)->stage == STAGE_OPEN && is_held_in(store, settle->claim, shard);
}

static void pack_run(struct redis_store *store, struct call *call, const struct store_sync *sync,
                     const struct store_ack *settle, struct run *run) {
    const struct settling first = {settle, next_state_of(settle, sync->request.now.wall_ns)};
    buffer_clear(&run->members);
    for (; settle < sync->acks + sync->ack_count && run->weight < MOST_WEIGHT; settle++) {
        if (!is_unsent(store, settle, call->shard)) {
            continue;
        }
        struct settling next = {settle, next_state_of(settle, sync->request.now.wall_ns)};
        if (are_alike(&first, &next)) {
            buffer_append(&run->members, &next, sizeof next);
            redis_claim_of(settle->claim)->stage = STAGE_SENDING;
            run->weight += weigh(settle);
        }
    }
    write_run(store, &call->argument, run, &first);
    run->weight += WEIGHT_OF_A_RUN;
}

bool settles_pack(struct redis_store *store, struct call *call, const struct store_sync *sync) {
    struct run run = {0};
    bool has_more = false;
    for (size_t i = 0; i < sync->ack_count; i++) {
        sync->acks[i].is_superseded = redis_claim_of(sync->acks[i].claim)->has_successor;
    }
    wire_begin_list(wire_key(&call->argument, "acks"));
    for (size_t i = 0; i < sync->ack_count && !has_more; i++) {
        if (is_unsent(store, &sync->acks[i], call->shard)) {
            has_more = run.weight >= MOST_WEIGHT;
            if (!has_more) {
                pack_run(store, call, sync, &sync->acks[i], &run);
            }
        }
    }
    wire_end(&call->argument);
    buffer_free(&run.members);
    return has_more;
}
