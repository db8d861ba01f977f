/* The few queries that a store of messages can answer. */
#include "store/broker/state.h"

static moonq_code count_lane(struct broker *broker, const struct lane *lane, uint64_t *count) {
    *count = 0;
    moonq_code code = broker->methods->count
                          ? broker->methods->count(broker->store, lane->queue->name, count, &broker->trouble)
                          : MOONQ_OK;
    return broker_check(broker, code);
}

/* The totals and the running jobs are this process's. The store cannot tell the states of the rest, which show as
 * ready. */
static moonq_code fill_tally(struct broker *broker, struct store_tally *tally) {
    struct queue_tally *queues = tally->queues;
    *tally = broker->totals;
    tally->queues = queues;
    tally->is_troubled = broker->told || broker->waiting_pause.failures > 0 || broker->has_logged_retrying;
    for (size_t i = 0; i < count_lanes(broker); i++) {
        queues[i] = (struct queue_tally){.queue = broker->lanes[i].queue};
        if (count_lane(broker, &broker->lanes[i], &queues[i].jobs[MOONQ_STATE_READY])) {
            return broker->trouble.code;
        }
    }
    for (const struct store_claim *claim = broker->claims.first; claim; claim = claim->next) {
        uint64_t *jobs = queues[claim->job->queue->index].jobs;
        jobs[MOONQ_STATE_RUNNING] += !claim->reserved;
        jobs[MOONQ_STATE_READY] -= !claim->reserved && jobs[MOONQ_STATE_READY] > 0;
    }
    return MOONQ_OK;
}

static moonq_code refuse(struct broker *broker, enum feature feature) {
    return feature_refuse(feature, broker->setup.settings, &broker->trouble);
}

static moonq_code count_unfinished(struct broker *broker, struct store_query *query) {
    const moonq_filter *filter = query->filter;
    if (!broker->methods->count || filter->has_id || filter->has_state || filter->task[0] || filter->tag[0]) {
        return refuse(broker, broker->methods->count ? FEATURE_INSPECT : FEATURE_COUNTS);
    }
    for (const struct lane *lane = broker->lanes; lane < broker->lanes + count_lanes(broker); lane++) {
        uint64_t count = 0;
        if ((!filter->queue[0] || strcmp(filter->queue, lane->queue->name) == 0) && count_lane(broker, lane, &count)) {
            return broker->trouble.code;
        }
        query->count += count;
    }
    return MOONQ_OK;
}

static moonq_code answer(struct broker *broker, struct store_query *query) {
    switch (query->action) {
    case STORE_TALLY:
        return fill_tally(broker, query->tally);
    case STORE_COUNT_UNFINISHED:
        return count_unfinished(broker, query);
    case STORE_LIST:
    case STORE_BROWSE:
        return refuse(broker, FEATURE_INSPECT);
    case STORE_READ_INPUTS:
        return refuse(broker, FEATURE_AFTER);
    case STORE_READ_STEP:
    case STORE_WRITE_STEP:
        return refuse(broker, FEATURE_STEPS);
    case STORE_ENROL_SCHEDULE:
        return refuse(broker, FEATURE_SCHEDULES);
    case STORE_PAUSE:
    case STORE_RESUME:
        return refuse(broker, FEATURE_PAUSE);
    default:
        return refuse(broker, FEATURE_CANCEL);
    }
}

void broker_serve_query(struct broker *broker) {
    struct store_query *query = query_of(broker->tray.waiting.first);
    if (query->action != STORE_RETRY) {
        query->code = answer(broker, query);
    } else if (broker_replay(broker, query)) {
        return;
    }
    if (query->code) {
        error_describe(query->error, query->code, "%s", broker->trouble.message);
    }
    line_pop(&broker->tray.waiting);
    query->done(query);
}
