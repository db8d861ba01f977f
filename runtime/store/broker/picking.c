/* Whose turn it is.
 *
 * A store blames every message that a process had claimed for its death. So while a suspect runs, the process takes
 * nothing else. One that the next death would fail also waits until the other jobs have ended. */
#include "store/broker/state.h"

static const int64_t USUAL_POLL_PERIOD_NS = 100 * MOONQ_MILLISECOND;
static const int64_t RETRY_PERIOD_NS = 500 * MOONQ_MILLISECOND;
enum { DEATHS_OF_A_SUSPECT = 2 };

/* At limits.crashes it fails without running. */
bool letter_is_suspect(const struct broker *broker, const struct letter *letter) {
    int64_t crashes = broker->io.setup.settings->limits.crashes;
    return letter->crash_count > 0 && letter->crash_count >= min_i64(DEATHS_OF_A_SUSPECT, crashes - 1) &&
           letter->crash_count < crashes;
}

static bool wants_to_start(const struct store_sync *sync) {
    return sync->claim_count < sync->claims_wanted - sync->prefetch;
}

static void grant(struct broker *broker, struct store_sync *sync, struct lane *lane, struct letter *letter) {
    struct store_claim *claim = sync->claims[sync->claim_count];
    TAILQ_REMOVE(&lane->arrivals, letter, link);
    *claim = (struct store_claim){letter->job, ++broker->last_token, .is_prefetched = !wants_to_start(sync),
                                  .crash_count = letter->crash_count, .corrupt_field = letter->corrupt_field};
    broker_claim_of(claim)->letter = letter;
    letter->job = NULL;
    claim->job->state = MOONQ_STATE_RUNNING;
    if (!claim->is_prefetched) {
        claim_begin_attempt(claim, clock_now(broker->io.setup.clock).wall_ns);
    }
    sync->claim_count++;
    io_thread_add_claim(&broker->io, claim);
}

static void grant_suspect(struct broker *broker, struct store_sync *sync) {
    struct letter *letter = broker->next_suspect;
    struct lane *lane = &broker->lanes[letter->job->queue->index];
    bool runs_alone = letter->crash_count + 1 == broker->io.setup.settings->limits.crashes;
    letters_return_stale(broker, os_monotonic_ns() + 1);
    letters_flush(broker);
    if (!TAILQ_EMPTY(&broker->leaving) || !wants_to_start(sync) || (runs_alone && broker->io.claims.count > 0)) {
        return;
    }
    broker->next_suspect = NULL;
    grant(broker, sync, lane, letter);
    broker->suspect_token = broker->last_token;
}

/* The first arrival that may start, or NULL. */
static struct letter *find_due(struct broker *broker, struct lane *lane, struct store_sync *sync) {
    for (struct letter *letter = TAILQ_FIRST(&lane->arrivals), *next; letter; letter = next) {
        next = TAILQ_NEXT(letter, link);
        struct instant now =
            letter->job->due_ns > sync->request.now.wall_ns ? clock_now(broker->io.setup.clock) : sync->request.now;
        if (letter->is_lost) {
            letter_move(letter, &lane->arrivals, &broker->leaving);
        } else if (letter->is_unextended) {
            letter_send_back(broker, letter, &lane->arrivals);
        } else if (letter->job->due_ns <= now.wall_ns) {
            return letter;
        } else {
            sync->next_due_ns = min_i64(sync->next_due_ns, now.monotonic_ns + (letter->job->due_ns - now.wall_ns));
        }
    }
    return NULL;
}

/* What a lane is asked for at once is its share of the rest. */
static size_t count_to_ask(const struct broker *broker, const struct lane *lane, const struct wrr_round *round,
                           size_t left) {
    size_t share = (size_t)((double)left * (double)lane->share.weight / (double)round->total_weight);
    return broker->is_wary || share == 0 ? 1 : share;
}

/* After a failure that may have been slow, the other lanes wait for the next trip. There this one rests, so that it
 * cannot starve them. */
static void ask(struct broker *broker, struct lane *lane, size_t most, struct store_sync *sync, bool *may_ask) {
    lane->failure = letters_claim(broker, lane->queue->name, most);
    if (lane->failure) {
        lane->next_try_ns = os_monotonic_ns() + RETRY_PERIOD_NS;
        broker_report(broker, lane->failure);
        sync->more_ready = true;
        *may_ask = false;
    }
}

static bool is_resting(const struct lane *lane) {
    return lane->failure && os_monotonic_ns() < lane->next_try_ns;
}

static bool has_failing_lane(const struct broker *broker) {
    bool found = false;
    for (size_t i = 0; i < count_lanes(broker); i++) {
        found |= broker->lanes[i].failure != MOONQ_OK;
    }
    return found;
}

/* Returns false if no lane has anything. */
static bool pick_one(struct broker *broker, struct store_sync *sync, bool *may_ask) {
    struct wrr_round round = {0};
    for (struct lane *lane = broker->lanes; lane < broker->lanes + count_lanes(broker); lane++) {
        if (!lane->is_dry) {
            wrr_add(&round, &lane->share);
        }
    }
    struct lane *lane = (struct lane *)wrr_pick(&round);
    if (!lane) {
        return false;
    }
    struct letter *letter = find_due(broker, lane, sync);
    uint64_t earlier_count = broker->delivery_count;
    if (!letter && *may_ask && !is_resting(lane)) {
        size_t most = count_to_ask(broker, lane, &round, sync->claims_wanted - sync->claim_count);
        ask(broker, lane, most, sync, may_ask);
        letter = find_due(broker, lane, sync);
    }
    if (!letter) {
        /* An idle queue saves nothing up. */
        lane->share.credit = 0;
        lane->is_dry = true;
        sync->more_ready |= broker->delivery_count > earlier_count;
    } else if (letter_is_suspect(broker, letter)) {
        broker->next_suspect = letter;
    } else {
        grant(broker, sync, lane, letter);
    }
    return true;
}

static int64_t poll_period_ns(const struct broker *broker, bool is_hindered) {
    int64_t period_ns = broker->methods->poll_period_ns;
    period_ns = period_ns > 0 ? period_ns : USUAL_POLL_PERIOD_NS;
    return is_hindered ? min_i64(period_ns, RETRY_PERIOD_NS) : period_ns;
}

void broker_pick(struct broker *broker, struct store_sync *sync) {
    sync->more_ready = false;
    sync->next_due_ns = NEVER;
    if (sync->claims_wanted == 0 || atomic_load(&broker->io.is_shutting_down) || broker->suspect_token) {
        return;
    }
    for (struct lane *lane = broker->lanes; lane < broker->lanes + count_lanes(broker); lane++) {
        lane->is_dry = !lane->is_served;
    }
    bool is_clogged = letters_are_backed_up(broker);
    bool may_ask = !is_clogged;
    while (sync->claim_count < sync->claims_wanted && !broker->next_suspect && pick_one(broker, sync, &may_ask)) {
    }
    bool has_met_suspect = broker->next_suspect != NULL;
    if (has_met_suspect) {
        grant_suspect(broker, sync);
    }
    sync->more_ready |= has_met_suspect ? broker->next_suspect && sync->prefetch == sync->claims_wanted
                                        : sync->claim_count == sync->claims_wanted;
    sync->no_job_left = !sync->more_ready;
    /* One may have come for a lane that had been found dry. */
    broker->has_new_arrival &= !has_met_suspect && !sync->more_ready;
    bool is_failing = is_clogged || broker->has_unextended || has_failing_lane(broker);
    broker->next_poll_ns = time_after(os_monotonic_ns(), poll_period_ns(broker, has_met_suspect || is_failing));
    if (!is_failing) {
        broker_report(broker, MOONQ_OK);
    }
}
