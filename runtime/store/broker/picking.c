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
    int64_t crashes = broker->setup.settings->limits.crashes;
    return letter->deaths > 0 && letter->deaths >= min_i64(DEATHS_OF_A_SUSPECT, crashes - 1) &&
           letter->deaths < crashes;
}

static bool wants_to_start(const struct store_batch *batch) {
    return batch->claim_count < batch->claims_wanted - batch->prefetch;
}

static void grant(struct broker *broker, struct store_batch *batch, struct lane *lane, struct letter *letter) {
    struct store_claim *claim = batch->claims[batch->claim_count];
    TAILQ_REMOVE(&lane->arrivals, letter, link);
    *claim = (struct store_claim){letter->job,
                                  ++broker->last_token,
                                  .reserved = !wants_to_start(batch),
                                  .deaths = letter->deaths,
                                  .damage = letter->damage,
                                  .letter = letter};
    letter->job = NULL;
    claim->job->state = MOONQ_STATE_RUNNING;
    if (!claim->reserved) {
        claim_begin_attempt(claim, clock_now(broker->setup.clock).wall_ns);
    }
    batch->claim_count++;
    lock_acquire(&broker->lock);
    claims_add(&broker->claims, claim);
    lock_release(&broker->lock);
}

static void grant_suspect(struct broker *broker, struct store_batch *batch) {
    struct letter *letter = broker->next_suspect;
    struct lane *lane = &broker->lanes[letter->job->queue->index];
    bool runs_alone = letter->deaths + 1 == broker->setup.settings->limits.crashes;
    letters_return_stale(broker, os_monotonic_ns() + 1);
    letters_flush(broker);
    if (!TAILQ_EMPTY(&broker->leaving) || !wants_to_start(batch) || (runs_alone && broker->claims.count > 0)) {
        return;
    }
    broker->next_suspect = NULL;
    grant(broker, batch, lane, letter);
    broker->suspect_token = broker->last_token;
}

/* The first arrival that may start, or NULL. */
static struct letter *find_due(struct broker *broker, struct lane *lane, struct store_batch *batch) {
    for (struct letter *letter = TAILQ_FIRST(&lane->arrivals), *next; letter; letter = next) {
        next = TAILQ_NEXT(letter, link);
        struct instant now = letter->job->due_ns > batch->now.wall_ns ? clock_now(broker->setup.clock) : batch->now;
        if (letter->is_lost) {
            letter_move(letter, &lane->arrivals, &broker->leaving);
        } else if (letter->is_unextended) {
            letter_send_back(broker, letter, &lane->arrivals);
        } else if (letter->job->due_ns <= now.wall_ns) {
            return letter;
        } else {
            batch->next_due_ns = min_i64(batch->next_due_ns, now.monotonic_ns + (letter->job->due_ns - now.wall_ns));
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
static void ask(struct broker *broker, struct lane *lane, size_t most, struct store_batch *batch, bool *may_ask) {
    lane->failure = letters_claim(broker, lane->queue->name, most);
    if (lane->failure) {
        lane->next_try_ns = os_monotonic_ns() + RETRY_PERIOD_NS;
        broker_report(broker, lane->failure);
        batch->more_ready = true;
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
static bool pick_one(struct broker *broker, struct store_batch *batch, bool *may_ask) {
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
    struct letter *letter = find_due(broker, lane, batch);
    uint64_t earlier_count = broker->delivery_count;
    if (!letter && *may_ask && !is_resting(lane)) {
        size_t most = count_to_ask(broker, lane, &round, batch->claims_wanted - batch->claim_count);
        ask(broker, lane, most, batch, may_ask);
        letter = find_due(broker, lane, batch);
    }
    if (!letter) {
        /* An idle queue saves nothing up. */
        lane->share.credit = 0;
        lane->is_dry = true;
        batch->more_ready |= broker->delivery_count > earlier_count;
    } else if (letter_is_suspect(broker, letter)) {
        broker->next_suspect = letter;
    } else {
        grant(broker, batch, lane, letter);
    }
    return true;
}

static int64_t poll_period_ns(const struct broker *broker, bool is_hindered) {
    int64_t period_ns = broker->methods->poll_period_ns;
    period_ns = period_ns > 0 ? period_ns : USUAL_POLL_PERIOD_NS;
    return is_hindered ? min_i64(period_ns, RETRY_PERIOD_NS) : period_ns;
}

void broker_pick(struct broker *broker, struct store_batch *batch) {
    batch->more_ready = false;
    batch->next_due_ns = NEVER;
    if (batch->claims_wanted == 0 || atomic_load(&broker->winding_down) || broker->suspect_token) {
        return;
    }
    for (struct lane *lane = broker->lanes; lane < broker->lanes + count_lanes(broker); lane++) {
        lane->is_dry = !lane->is_served;
    }
    bool is_clogged = letters_are_backed_up(broker);
    bool may_ask = !is_clogged;
    while (batch->claim_count < batch->claims_wanted && !broker->next_suspect && pick_one(broker, batch, &may_ask)) {
    }
    bool has_met_suspect = broker->next_suspect != NULL;
    if (has_met_suspect) {
        grant_suspect(broker, batch);
    }
    batch->more_ready |= has_met_suspect ? broker->next_suspect && batch->prefetch == batch->claims_wanted
                                         : batch->claim_count == batch->claims_wanted;
    batch->ran_dry = !batch->more_ready;
    /* One may have come for a lane that had been found dry. */
    broker->has_new_arrival &= !has_met_suspect && !batch->more_ready;
    bool is_failing = is_clogged || broker->has_unextended || has_failing_lane(broker);
    broker->next_poll_ns = time_after(os_monotonic_ns(), poll_period_ns(broker, has_met_suspect || is_failing));
    if (!is_failing) {
        broker_report(broker, MOONQ_OK);
    }
}
