/* Running an operation of the script, through any number of failures, and yet only once. */
#include "store/redis/state.h"

#include <inttypes.h>
#include <stdio.h>

/* One failure is often a connection that had gone stale, and is not worth a line in the log. */
enum { FAILURES_OF_A_SHARD_DOWN = 2, FAILURES_OF_AN_OUTAGE = 3 };

/* For the default of keep.done on a server with a maxmemory. A job's bytes are those besides its payload and result. */
enum { KEPT_PART_OF_MAXMEMORY = 8, BYTES_A_KEPT_JOB = 512, FEWEST_KEPT_JOBS = 1000 };

static const int64_t BRIEF_WAIT_NS = 100 * MOONQ_MILLISECOND;

enum outcome_of_try {
    TRY_HAS_RESULT,
    TRY_MET_AGENDA, /* which had to be worked off first */
    TRY_LACKS_REPLICAS,
    TRY_HAS_FAILED
};

/* ---- Sending ---- */

/* By default, the jobs that are done must not fill a small server, which would then refuse new ones. */
static struct keep keep_for(const struct redis_store *store, const struct shard *shard, moonq_state state) {
    const struct settings *settings = store->io.setup.settings;
    struct keep keep = settings_keep(settings, state);
    if (state == MOONQ_STATE_FAILED || shard->commands.maxmemory <= 0) {
        return keep;
    }
    int64_t room = shard->commands.maxmemory / KEPT_PART_OF_MAXMEMORY / (int64_t)store->shards.count;
    int64_t count = room / BYTES_A_KEPT_JOB > FEWEST_KEPT_JOBS ? room / BYTES_A_KEPT_JOB : FEWEST_KEPT_JOBS;
    if (settings->keep_done.count == UNSET && count < keep.count) {
        keep.count = count;
    }
    if (settings->keep_done.bytes == UNSET && room < keep.bytes) {
        keep.bytes = room;
    }
    return keep;
}

static void write_keep(const struct redis_store *store, const struct shard *shard, struct wire *wire) {
    wire_begin_map(wire_key(wire, "keep"));
    for (int state = MOONQ_STATE_DONE; state < STATE_COUNT; state++) {
        struct keep keep = keep_for(store, shard, (moonq_state)state);
        wire_begin_map(wire_key(wire, STATE_NAMES[state]));
        wire_integer(wire_key(wire, "count"), keep.count);
        wire_time(wire_key(wire, "age"), keep.age_ns);
        wire_integer(wire_key(wire, "bytes"), keep.bytes);
        wire_end(wire);
    }
    wire_end(wire);
}

/* A server whose clock is past this has been stepped forward or has stalled, which is no fault of those with leases. */
static int64_t latest_expected_ns(const struct redis_store *store, const struct shard *shard, int64_t sent_ns) {
    if (shard->clock_lead_ns == 0 || store->io.setup.clock->manual) {
        return NEVER;
    }
    return time_after(sent_ns + shard->clock_lead_ns, store->io.setup.settings->limits.lease_ns / 2);
}

static void write_request(const struct redis_store *store, const struct shard *shard, struct wire *wire) {
    wire_begin_map(wire_key(wire, "request"));
    wire_integer(wire_key(wire, "slot"), store->line);
    wire_integer(wire_key(wire, "number"), shard->requests[store->line]);
    wire_end(wire);
}

static void write_awaited(const struct redis_store *store, const struct call *call, struct wire *wire) {
    wire_text(wire_key(wire, "awaits"), call->awaits == AWAITS_BATCHES ? "batches" : "own");
    if (call->shard->barrier_serial == redis_request_of(store->serving.first)->serial) {
        wire_integer(wire_key(wire, "barrier"), call->shard->barrier);
    }
}

static void write_header(const struct redis_store *store, const struct call *call, struct wire *wire) {
    const struct shard *shard = call->shard;
    wire_begin_map(wire);
    wire_text(wire_key(wire, "operation"), call->operation);
    wire_text(wire_key(wire, "process"), store->process);
    wire_integer(wire_key(wire, "number"), shard->number);
    wire_integer(wire_key(wire, "last_answered"), shard->seen);
    wire_integer(wire_key(wire, "crash_limit"), store->io.setup.settings->limits.crashes);
    if (shard->queue) {
        wire_text(wire_key(wire, "queue"), shard->queue->name);
    }
    if (store->io.setup.clock->manual) {
        struct instant now = clock_now(store->io.setup.clock);
        wire_time(wire_key(wire, "now"), now.wall_ns);
        wire_time(wire_key(wire, "mono"), now.monotonic_ns);
    }
    if (store->works) {
        write_keep(store, shard, wire);
    }
    if (call->is_once) {
        write_request(store, shard, wire);
    }
    if (call->awaits) {
        write_awaited(store, call, wire);
    }
    wire_flag(wire, "resumes_continuation", call->helps);
    if (os_monotonic_ns() >= shard->recovers_from_ns) {
        wire_time(wire_key(wire, "recovers_until"), latest_expected_ns(store, shard, os_monotonic_ns()));
    }
    wire_flag(wire, "runs_maintenance", call->tidies);
    wire_flag(wire, "only_reads", call->only_reads);
    wire_flag(wire, "is_new_connection", shard->is_new_connection);
    wire_end(wire);
}

/* The second key never exists. So while its slot is on the move, a Cluster turns the call away, rather than run it on a
 * node that has only some of the keys. */
static bool send_script(struct redis_store *store, const struct call *call, bool in_full) {
    struct wire header = {0};
    struct buffer keys[2] = {0};
    write_header(store, call, &header);
    buffer_format(&keys[0], "%sformat", call->shard->keys);
    buffer_format(&keys[1], "%sabsent", call->shard->keys);
    struct slice words[] = {slice_of(in_full ? "EVAL" : "EVALSHA"),
                            in_full ? buffer_slice(&store->script) : slice_of(store->digest),
                            slice_of("2"),
                            buffer_slice(&keys[0]),
                            buffer_slice(&keys[1]),
                            buffer_slice(&header.bytes),
                            buffer_slice(&call->argument.bytes)};
    bool is_whole = !header.bytes.failed && !keys[0].failed && !keys[1].failed && !call->argument.bytes.failed;
    if (is_whole) {
        connection_send(&call->shard->commands, words, sizeof words / sizeof *words);
    }
    buffer_free(&header.bytes);
    buffer_free(&keys[0]);
    buffer_free(&keys[1]);
    return is_whole || lack_memory(store);
}

static void drop_reply(struct call *call) {
    reply_free(call->reply);
    if (call->arena) {
        msgpack_zone_free(call->arena);
    }
    call->reply = NULL;
    call->arena = NULL;
}

static void refresh_argument(struct redis_store *store, struct call *call) {
    if (store->has_thinned && call->write_again) {
        buffer_clear(&call->argument.bytes);
        call->write_again(store, &call->argument);
    }
    store->has_thinned = false;
}

/* An error means that this try has not been carried out, unless the script itself has failed. */
static bool run_script(struct redis_store *store, struct call *call) {
    bool may_have_written = store->may_have_written;
    refresh_argument(store, call);
    for (bool in_full = false;; in_full = true) {
        drop_reply(call);
        if (!send_script(store, call, in_full)) {
            return false;
        }
        store->may_have_written |= !call->only_reads && !call->is_harmless;
        call->reply = connection_await_script(store, &call->shard->commands);
        if (call->reply && call->reply->type == REDIS_REPLY_ERROR && !reply_is_error(call->reply, "FAILED ")) {
            store->may_have_written = may_have_written;
        }
        if (!call->reply || in_full || !reply_is_error(call->reply, "NOSCRIPT")) {
            return call->reply != NULL;
        }
    }
}

/* ---- Receiving ---- */

static bool read_reply(struct redis_store *store, struct call *call) {
    const redisReply *reply = call->reply;
    call->shard->has_moved = reply_is_error(reply, "MOVED ");
    call->arena = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    if (!call->arena) {
        return lack_memory(store);
    }
    if (reply->type != REDIS_REPLY_STRING || value_unpack(reply_text(reply), call->arena, &call->tree, NULL) ||
        text_of(member(&call->tree, "now")).size != TIME_DIGITS) {
        return connection_blame_reply(store, &call->shard->commands, reply);
    }
    call->result = member(&call->tree, "result");
    call->cargo = member(&call->tree, "data");
    call->agenda = integer_of(member(&call->tree, "continuation"));
    call->now.wall_ns = digits_of(text_of(member(&call->tree, "now")));
    call->now.monotonic_ns = digits_of(text_of(member(&call->tree, "mono")));
    return true;
}

/* WAIT covers all that the connection has written, and every call writes its receipt. The trips wait behind it, so once
 * replicas are known to be missing it is brief. That lasts only a while, or a slow replica would never count again. */
static enum outcome_of_try await_replicas(struct redis_store *store, struct shard *shard) {
    bool is_brief = os_monotonic_ns() < shard->doubts_replicas_until_ns;
    int64_t wait_ns = is_brief ? BRIEF_WAIT_NS : patience_ns(store) / 4 * 3;
    char count[24];
    char milliseconds[24];
    snprintf(count, sizeof count, "%" PRId64, store->settings->replicas);
    snprintf(milliseconds, sizeof milliseconds, "%" PRId64, wait_ns / MOONQ_MILLISECOND);
    connection_say(&shard->commands, (const char *[]){"WAIT", count, milliseconds, NULL});
    redisReply *reply = connection_await_patiently(store, &shard->commands);
    enum outcome_of_try outcome = TRY_HAS_FAILED;
    if (reply && reply->type != REDIS_REPLY_INTEGER) {
        connection_blame_reply(store, &shard->commands, reply);
    } else if (reply && reply->integer < store->settings->replicas) {
        connection_blame(store, &shard->commands, MOONQ_UNAVAILABLE,
                         "has reached only %lld of the %s in store.replicas", reply->integer, count);
        outcome = TRY_LACKS_REPLICAS;
    } else if (reply) {
        outcome = TRY_HAS_RESULT;
    }
    if (outcome != TRY_LACKS_REPLICAS) {
        shard->doubts_replicas_until_ns = 0;
    } else if (!is_brief) {
        shard->doubts_replicas_until_ns = time_after(os_monotonic_ns(), 2 * patience_ns(store));
    }
    reply_free(reply);
    return outcome;
}

/* After a leap, the other processes get time to renew their leases. */
static void follow_clock(struct redis_store *store, const struct call *call, int64_t sent_ns) {
    struct shard *shard = call->shard;
    if (call->now.monotonic_ns > latest_expected_ns(store, shard, sent_ns)) {
        shard->recovers_from_ns = time_after(os_monotonic_ns(), store->io.setup.settings->limits.lease_ns / 2);
    }
    shard->clock_lead_ns = call->now.monotonic_ns - sent_ns;
}

static void note_recovery(struct redis_store *store, struct shard *shard) {
    if (shard->is_out) {
        io_thread_log(&store->io, MOONQ_LOG_INFO, "the store is back");
    }
    if (shard->is_down) {
        shard->is_down = false;
        thread_resume_postponed(store, shard);
    }
    store_note_progress(&store->io.interface);
    shard->answered_ns = atomic_load(&store->io.interface.progressed_ns);
    shard->is_out = false;
    shard->failures = 0;
    shard->is_new_connection = false;
    store->trouble.code = MOONQ_OK;
}

static void take_news(struct redis_store *store, const struct call *call) {
    struct shard *shard = call->shard;
    const msgpack_object *reply = &call->tree;
    shard->seen = shard->number;
    shard->has_mail = has(reply, "has_more_events");
    shard->is_unfinished = has(reply, "has_continuation");
    shard->is_doubted = has(reply, "needs_resync");
    shard->has_debts = has(reply, "has_failure_jobs");
    store->watches.is_due |= has(reply, "has_gap");
    if (call->awaits && has(reply, "barrier")) {
        shard->barrier_serial = redis_request_of(store->serving.first)->serial;
        shard->barrier = integer_of(member(has(call->result, "barrier") ? call->result : reply, "barrier"));
    }
    if (has(reply, "needs_maintenance") && store->works) {
        shard->next_look_ns = 0;
    }
    news_announce_endings(store);
    if (has(reply, "has_new_work") || shard->may_have_missed_work) {
        io_thread_signal(&store->io, STORE_WORK_ARRIVED);
    }
    shard->may_have_missed_work = false;
}

/* ---- Trying ---- */

static enum outcome_of_try try_once(struct redis_store *store, struct call *call) {
    struct shard *shard = call->shard;
    if (!shard_connect(store, shard)) {
        return TRY_HAS_FAILED;
    }
    int64_t sent_ns = os_monotonic_ns();
    int64_t before_ns = clock_now(store->io.setup.clock).wall_ns;
    if (!run_script(store, call) || !read_reply(store, call)) {
        return TRY_HAS_FAILED;
    }
    follow_clock(store, call, sent_ns);
    if (shard == home_shard(store) || home_shard(store)->seen == 0) {
        clock_follow(store->io.setup.clock, before_ns, call->now.wall_ns, clock_now(store->io.setup.clock).wall_ns);
    }
    bool has_result = is_present(call->result);
    bool awaits_replicas = call->awaits_replicas && store->settings->replicas > 0 && has_result;
    enum outcome_of_try outcome = awaits_replicas ? await_replicas(store, shard) : TRY_HAS_RESULT;
    /* A reply whose mail cannot be taken in counts as lost, so the shard keeps that mail. */
    if (outcome == TRY_HAS_FAILED || !news_deliver(store, call)) {
        return TRY_HAS_FAILED;
    }
    if (outcome == TRY_LACKS_REPLICAS) {
        take_news(store, call);
        return outcome;
    }
    note_recovery(store, shard);
    take_news(store, call);
    /* An answer must not show the end of a job that has not been announced, or lack its on_failure job. */
    bool is_premature = call->awaits && call->only_reads && news_is_pending(shard);
    return has_result && !is_premature ? TRY_HAS_RESULT : TRY_MET_AGENDA;
}

/* A server that refuses is not waited for, so its errands try it again and fail. */
static void judge_if_down(struct redis_store *store, struct shard *shard) {
    bool is_unavailable = store->trouble.code == MOONQ_UNAVAILABLE;
    shard->is_down = has_several_shards(store) && is_unavailable && shard->failures >= FAILURES_OF_A_SHARD_DOWN;
    shard->trouble = store->trouble;
    shard->may_have_missed_work |= shard->is_down;
    if (!shard->is_down && shard->postponed.first) {
        thread_resume_postponed(store, shard);
    }
}

/* A refusal fails the trip, and then the depot tells of it. */
static void note_failure(struct redis_store *store, struct shard *shard) {
    shard_disconnect(shard);
    shard->next_dial_ns = os_monotonic_ns() + (shard->failures > 0 ? conn_reconnect_delay_ns(shard->failures - 1) : 0);
    shard->failures++;
    judge_if_down(store, shard);
    if (store->trouble.code != MOONQ_UNAVAILABLE) {
        shard->is_out = false;
    } else if (store->works && shard->listens && !shard->is_out && shard->failures >= FAILURES_OF_AN_OUTAGE) {
        moonq_error line = store->trouble;
        error_suffix(&line, "; the workers will go on when it is back");
        io_thread_log(&store->io, MOONQ_LOG_ERROR, "%s", line.message);
        shard->is_out = true;
    }
}

static bool await_next_dial(struct redis_store *store, const struct shard *shard) {
    while (os_monotonic_ns() < shard->next_dial_ns) {
        if (!patience_wait(store, shard->next_dial_ns)) {
            return false;
        }
    }
    return true;
}

/* A call whose reply found no memory has been carried out, and only sending it again can tell with what result. */
static bool is_worth_another_try(const struct redis_store *store, const struct call *call) {
    moonq_code code = store->trouble.code;
    return store->serving.first &&
           (code == MOONQ_UNAVAILABLE || (code == MOONQ_NO_MEMORY && !call->argument.bytes.failed));
}

/* A call is sent again under the same number, for which the script keeps the result. */
bool call_make(struct redis_store *store, struct call *call) {
    struct shard *shard = call->shard;
    bool may_have_written = store->may_have_written;
    store->is_deferred = false;
    store->awaited_shard = NULL;
    if (shard->is_down && !call->is_look) {
        return shard_await(store, shard);
    }
    shard->number++;
    shard->requests[store->line] += call->is_once && !store->is_repeat;
    while (await_next_dial(store, shard)) {
        switch (try_once(store, call)) {
        case TRY_HAS_RESULT:
            return true;
        case TRY_MET_AGENDA:
            store->may_have_written = may_have_written;
            store->is_deferred = call->may_defer;
            if (call->may_defer) {
                return false;
            }
            shard->number++;
            break;
        case TRY_LACKS_REPLICAS:
            return false;
        case TRY_HAS_FAILED:
            note_failure(store, shard);
            if (shard->is_down) {
                return shard_await(store, shard);
            }
            if (!is_worth_another_try(store, call) || !patience_wait(store, 0)) {
                return false;
            }
        }
    }
    return false;
}

void call_close(struct call *call) {
    drop_reply(call);
    buffer_free(&call->argument.bytes);
}
