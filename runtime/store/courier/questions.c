/* The few queries that a store of messages can answer. */
#include "store/courier/state.h"

static moonq_code count_lane(struct courier *courier, const struct lane *lane, uint64_t *count) {
    *count = 0;
    moonq_code code = courier->methods->count
                          ? courier->methods->count(courier->store, lane->queue->name, count, &courier->trouble)
                          : MOONQ_OK;
    return courier_check(courier, code);
}

/* The totals and the running jobs are this process's. The store cannot tell the states of the rest, which show as
 * ready. */
static moonq_code fill_tally(struct courier *courier, struct store_tally *tally) {
    struct queue_tally *queues = tally->queues;
    *tally = courier->totals;
    tally->queues = queues;
    tally->is_troubled = courier->told || courier->waiting_pause.failures > 0 || courier->has_logged_retrying;
    for (size_t i = 0; i < count_lanes(courier); i++) {
        queues[i] = (struct queue_tally){.queue = courier->lanes[i].queue};
        if (count_lane(courier, &courier->lanes[i], &queues[i].jobs[MOONQ_STATE_READY])) {
            return courier->trouble.code;
        }
    }
    for (const struct store_claim *claim = courier->claims.first; claim; claim = claim->next) {
        uint64_t *jobs = queues[claim->job->queue->index].jobs;
        jobs[MOONQ_STATE_RUNNING] += !claim->reserved;
        jobs[MOONQ_STATE_READY] -= !claim->reserved && jobs[MOONQ_STATE_READY] > 0;
    }
    return MOONQ_OK;
}

static moonq_code refuse(struct courier *courier, enum feature feature) {
    return feature_refuse(feature, courier->setup.settings, &courier->trouble);
}

static moonq_code count_unfinished(struct courier *courier, struct store_query *query) {
    const moonq_filter *filter = query->filter;
    if (!courier->methods->count || filter->has_id || filter->has_state || filter->task[0] || filter->tag[0]) {
        return refuse(courier, courier->methods->count ? FEATURE_INSPECT : FEATURE_COUNTS);
    }
    for (const struct lane *lane = courier->lanes; lane < courier->lanes + count_lanes(courier); lane++) {
        uint64_t count = 0;
        if ((!filter->queue[0] || strcmp(filter->queue, lane->queue->name) == 0) && count_lane(courier, lane, &count)) {
            return courier->trouble.code;
        }
        query->count += count;
    }
    return MOONQ_OK;
}

static moonq_code answer(struct courier *courier, struct store_query *query) {
    switch (query->action) {
    case STORE_TALLY:
        return fill_tally(courier, query->tally);
    case STORE_COUNT_UNFINISHED:
        return count_unfinished(courier, query);
    case STORE_LIST:
    case STORE_BROWSE:
        return refuse(courier, FEATURE_INSPECT);
    case STORE_READ_INPUTS:
        return refuse(courier, FEATURE_AFTER);
    case STORE_READ_STEP:
    case STORE_WRITE_STEP:
        return refuse(courier, FEATURE_STEPS);
    case STORE_ENROL_SCHEDULE:
        return refuse(courier, FEATURE_SCHEDULES);
    case STORE_PAUSE:
    case STORE_RESUME:
        return refuse(courier, FEATURE_PAUSE);
    default:
        return refuse(courier, FEATURE_CANCEL);
    }
}

void courier_serve_query(struct courier *courier) {
    struct store_query *query = query_of(courier->tray.waiting.first);
    if (query->action != STORE_RETRY) {
        query->code = answer(courier, query);
    } else if (courier_replay(courier, query)) {
        return;
    }
    if (query->code) {
        error_describe(query->error, query->code, "%s", courier->trouble.message);
    }
    line_pop(&courier->tray.waiting);
    query->done(query);
}
