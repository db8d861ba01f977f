/* What the shards have to tell this process, and when it looks for that. */
#include "store/redis/state.h"

/* A look also shows that the connection lives, and finds the leases that are about to run out. */
static const int64_t LONGEST_LOOK_PERIOD_NS = 5 * MOONQ_SECOND;
static const int64_t SHORTEST_LOOK_PERIOD_NS = 50 * MOONQ_MILLISECOND;
/* Without a subscription. */
static const int64_t POLLING_PERIOD_NS = 100 * MOONQ_MILLISECOND;
/* A process that was woken and has not asked for a job by then has no use for one. */
static const int64_t PASSING_ON_AFTER_NS = 50 * MOONQ_MILLISECOND;

/* ---- Mail ---- */

/* A future that has met a duplicate must learn the job's id before its end. */
static bool holds_endings(const struct redis_store *store) {
    bool holds = store->holds_endings;
    for (size_t i = 0; i < store->shards.count; i++) {
        const struct store_enqueue *large = shard_at(store, i)->large.enqueue;
        holds |= large && large->items[0].has_future;
    }
    return holds;
}

void news_announce_endings(struct redis_store *store) {
    const struct store_listener *listener = &store->io.setup.listener;
    while (store->endings.count > 0 && !holds_endings(store)) {
        moonq_job *job = ring_pop(&store->endings);
        listener->finished(listener->context, job);
        job_release(job);
    }
}

bool news_read_ending(struct redis_store *store, const msgpack_object *record) {
    moonq_job *job = ring_reserve(&store->endings, 1) ? record_read_job(store, record) : NULL;
    if (!job) {
        return lack_memory(store);
    }
    if (state_is_final(job->state)) {
        watches_account_for(store, job->entry.id);
        ring_push(&store->endings, job);
    } else {
        job_release(job);
    }
    return true;
}

/* One that is damaged is passed over. */
static bool read_message(struct redis_store *store, const struct call *call, struct slice bytes, uint64_t *dropped) {
    msgpack_object message;
    moonq_code code = value_unpack(bytes, call->arena, &message, NULL);
    if (code) {
        return code != MOONQ_NO_MEMORY || lack_memory(store);
    }
    if (has(&message, "ended")) {
        return news_read_ending(store, member(&message, "ended"));
    }
    *dropped += size_of(member(&message, "dropped"));
    return !call->shard->large.enqueue || puts_hear(store, call->shard->large.enqueue, &message);
}

bool news_deliver(struct redis_store *store, const struct call *call) {
    const msgpack_object *mail = member(&call->tree, "events");
    size_t earlier_count = store->endings.count;
    const struct store_listener *listener = &store->io.setup.listener;
    uint64_t dropped = 0;
    bool succeeded = true;
    for (size_t i = 0; succeeded && i < count_of(mail); i++) {
        succeeded = read_message(store, call, text_of(item(mail, i)), &dropped);
    }
    if (succeeded && dropped > 0 && listener->dropped) {
        listener->dropped(listener->context, dropped);
    }
    /* They will come again, and must be announced only once. */
    while (!succeeded && store->endings.count > earlier_count) {
        job_release(ring_at(&store->endings, --store->endings.count));
    }
    return succeeded;
}

/* ---- Looking ---- */

static void write_passes(struct redis_store *store, struct call *call) {
    struct wire *wire = &call->argument;
    wire_begin_list(wire_key(wire, "unused_wakeups"));
    for (size_t i = 0; i < store->io.setup.catalog->queue_count; i++) {
        if (store->lanes[i].shard == call->shard && store->lanes[i].settings->served) {
            wire_text(wire, store->lanes[i].queue->name);
        }
    }
    wire_end(wire);
    call->shard->passes_on_ns = NEVER;
}

/* A test's clock stands still, so nothing comes due by itself. */
static int64_t look_period_ns(const struct redis_store *store) {
    int64_t period_ns = min_i64(store->io.setup.settings->limits.lease_ns / 3, LONGEST_LOOK_PERIOD_NS);
    return store->io.setup.clock->manual ? NEVER : max_i64(period_ns, SHORTEST_LOOK_PERIOD_NS);
}

static void expect_lapse(const struct redis_store *store, const struct call *call) {
    if (has(call->result, "next_lapse") && !store->io.setup.clock->manual) {
        int64_t lapse_ns = max_i64(digits_of(text_of(member(call->result, "next_lapse"))), call->now.monotonic_ns);
        int64_t due_ns =
            time_after(os_monotonic_ns(), max_i64(lapse_ns - call->now.monotonic_ns, SHORTEST_LOOK_PERIOD_NS));
        call->shard->next_look_ns = min_i64(call->shard->next_look_ns, due_ns);
    }
}

/* A trip without any news. */
static bool look(struct redis_store *store, struct call call) {
    call.operation = "sync";
    call.is_harmless = true;
    call.may_defer = true;
    wire_begin_map(&call.argument);
    trips_write_holdings(store, &call);
    if (os_monotonic_ns() >= call.shard->passes_on_ns) {
        write_passes(store, &call);
    }
    wire_end(&call.argument);
    bool succeeded = call_make(store, &call);
    if (succeeded) {
        trips_take_revocations(store, &call);
        expect_lapse(store, &call);
    }
    call_close(&call);
    return succeeded;
}

static bool may_repay(const struct shard *shard) {
    return shard->has_debts && os_monotonic_ns() >= shard->next_repayment_ns;
}

bool news_is_pending(const struct shard *shard) {
    return shard->has_mail || may_repay(shard);
}

void news_catch_up(struct redis_store *store, struct shard *shard) {
    int64_t until_ns = NEVER;
    for (bool goes_on = true; goes_on && (news_is_pending(shard) || shard->is_doubted);) {
        until_ns = min_i64(until_ns, os_monotonic_ns() + LONGEST_STAY_NS);
        goes_on = shard->has_mail || shard->is_doubted ? look(store, (struct call){shard}) : debts_repay(store, shard);
        goes_on &= os_monotonic_ns() < until_ns;
    }
}

bool news_await_agenda(struct redis_store *store, struct shard *shard, int64_t id, bool awaits_replicas) {
    struct call call = {shard, "await_continuation", .only_reads = true, .may_defer = true,
                        .awaits_replicas = awaits_replicas};
    wire_integer(&call.argument, id);
    bool is_done = call_make(store, &call);
    call_close(&call);
    return is_done;
}

bool news_look(struct redis_store *store, struct shard *shard) {
    bool polls = shard->polls_until_ns != 0;
    shard->next_look_ns = time_after(os_monotonic_ns(), polls ? POLLING_PERIOD_NS : look_period_ns(store));
    /* A bell can be lost with the process that it was rung for, and so can the watch for a job that comes due. */
    shard->may_have_missed_work |= store->works && (polls || !store->io.setup.clock->manual);
    bool succeeded =
        look(store, (struct call){shard, .is_look = true, .tidies = shard->listens, .helps = shard->listens});
    shard->next_look_ns = succeeded ? shard->next_look_ns : 0;
    return succeeded;
}

/* ---- Bells ---- */

/* A Cluster ends the subscription when the slot moves. */
static void hear(struct redis_store *store, struct shard *shard, const redisReply *message) {
    struct slice kind = reply_text(reply_item(message, 0));
    struct slice reason = reply_text(reply_item(message, 2));
    if (slice_equals(kind, "pong")) {
        return;
    }
    if (!slice_equals(kind, "message") && !slice_equals(kind, "smessage")) {
        conn_break(shard->wakeup.conn, "it has ended the subscription");
    } else if (!slice_equals(reason, "work")) {
        shard->next_look_ns = 0;
    } else {
        int64_t passes_on_ns = store->io.setup.clock->manual ? NEVER : os_monotonic_ns() + PASSING_ON_AFTER_NS;
        shard->passes_on_ns = min_i64(shard->passes_on_ns, passes_on_ns);
        io_thread_signal(&store->io, STORE_WORK_ARRIVED);
    }
}

static void listen_to(struct redis_store *store, struct shard *shard) {
    struct connection *wakeup = &shard->wakeup;
    for (redisReply *message; (message = connection_take(wakeup));) {
        conn_expect_answer(wakeup->conn, false);
        hear(store, shard, message);
        reply_free(message);
    }
    int64_t now_ns = os_monotonic_ns();
    if (!connection_is_open(wakeup) || !connection_is_open(&shard->commands)) {
        shard_disconnect(shard);
    } else if (now_ns >= shard->next_ping_ns) {
        shard->next_ping_ns = time_after(now_ns, look_period_ns(store));
        connection_say(wakeup, (const char *[]){"PING", NULL});
        conn_expect_answer(wakeup->conn, true);
    }
}

/* ---- Attending ---- */

static int64_t look_due_ns(const struct shard *shard) {
    int64_t due_ns = shard->listens ? min_i64(shard->next_look_ns, shard->passes_on_ns) : NEVER;
    return max_i64(shard->is_down ? 0 : due_ns, shard->next_dial_ns);
}

static int64_t work_due_ns(const struct shard *shard) {
    bool has_work = shard->has_mail || shard->is_unfinished || shard->is_doubted;
    int64_t due_ns = shard->has_debts ? shard->next_repayment_ns : NEVER;
    return max_i64(has_work ? 0 : due_ns, shard->next_dial_ns);
}

/* It is one short piece, so that errands go in between. */
static void work_on(struct redis_store *store, struct shard *shard) {
    if (may_repay(shard) && !shard->has_just_repaid && !shard->is_doubted) {
        debts_repay(store, shard);
        shard->has_just_repaid = true;
    } else {
        look(store, (struct call){shard, .helps = true});
        shard->has_just_repaid = false;
    }
}

/* A bell may have rung during a call, so that is followed by another round. */
static int64_t attend(struct redis_store *store, struct shard *shard) {
    if (shard->wakeup.conn) {
        listen_to(store, shard);
    }
    int64_t now_ns = os_monotonic_ns();
    int64_t due_ns = min_i64(look_due_ns(shard), work_due_ns(shard));
    if (now_ns >= look_due_ns(shard)) {
        news_look(store, shard);
    } else if (now_ns >= work_due_ns(shard)) {
        work_on(store, shard);
    }
    return min_i64(due_ns, shard->wakeup.conn ? shard->next_ping_ns : NEVER);
}

int64_t news_attend(struct redis_store *store) {
    int64_t next_ns = NEVER;
    probes_attend(store);
    for (size_t i = 0; i < store->shards.count && !atomic_load(&store->io.is_closing); i++) {
        next_ns = min_i64(next_ns, attend(store, shard_at(store, i)));
    }
    return !atomic_load(&store->io.is_closing) && watches_attend(store) ? 0 : next_ns;
}
