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
static moonq_code fill_tally(struct broker *broker, struct store_stats *stats) {
    struct queue_stats *queues = stats->queues;
    *stats = broker->totals;
    stats->queues = queues;
    stats->is_degraded = broker->told || broker->waiting_pause.failures > 0 || broker->has_logged_retrying;
    for (size_t i = 0; i < count_lanes(broker); i++) {
        queues[i] = (struct queue_stats){.queue = broker->lanes[i].queue};
        if (count_lane(broker, &broker->lanes[i], &queues[i].jobs[MOONQ_STATE_READY])) {
            return broker->trouble.code;
        }
    }
    for (const struct store_claim *claim = broker->io.claims.first; claim; claim = claim->next) {
        uint64_t *jobs = queues[claim->job->queue->index].jobs;
        jobs[MOONQ_STATE_RUNNING] += !claim->is_prefetched;
        jobs[MOONQ_STATE_READY] -= !claim->is_prefetched && jobs[MOONQ_STATE_READY] > 0;
    }
    return MOONQ_OK;
}

static moonq_code refuse(struct broker *broker, enum feature feature) {
    return feature_refuse(feature, broker->io.setup.settings, &broker->trouble);
}

static moonq_code count_unfinished(struct broker *broker, struct store_read *read) {
    const moonq_filter *filter = read->unfinished.filter;
    if (!broker->methods->count || filter->has_id || filter->has_state || filter->task[0] || filter->tag[0]) {
        return refuse(broker, broker->methods->count ? FEATURE_INSPECT : FEATURE_COUNTS);
    }
    for (const struct lane *lane = broker->lanes; lane < broker->lanes + count_lanes(broker); lane++) {
        uint64_t count = 0;
        if ((!filter->queue[0] || strcmp(filter->queue, lane->queue->name) == 0) && count_lane(broker, lane, &count)) {
            return broker->trouble.code;
        }
        read->unfinished.count += count;
    }
    return MOONQ_OK;
}

static moonq_code serve_read(struct broker *broker, struct store_read *read) {
    switch (read->kind) {
    case STORE_READ_STATS:
        return fill_tally(broker, read->stats.out);
    case STORE_COUNT_UNFINISHED:
        return count_unfinished(broker, read);
    case STORE_LIST:
    case STORE_LIST_PAGE:
        return refuse(broker, FEATURE_INSPECT);
    case STORE_READ_INPUTS:
        return refuse(broker, FEATURE_AFTER);
    default:
        return refuse(broker, FEATURE_STEPS);
    }
}

static moonq_code refuse_command(struct broker *broker, const struct store_command *command) {
    switch (command->kind) {
    case STORE_WRITE_STEP:
        return refuse(broker, FEATURE_STEPS);
    case STORE_REGISTER_SCHEDULE:
        return refuse(broker, FEATURE_SCHEDULES);
    case STORE_PAUSE:
    case STORE_RESUME:
        return refuse(broker, FEATURE_PAUSE);
    default:
        return refuse(broker, FEATURE_CANCEL);
    }
}

void broker_serve_query(struct broker *broker) {
    struct store_request *request = broker->io.waiting.first;
    if (request->type == STORE_READ) {
        request->code = serve_read(broker, read_of(request));
    } else if (!is_command(request, STORE_RETRY)) {
        request->code = refuse_command(broker, command_of(request));
    } else if (broker_replay(broker, command_of(request))) {
        return;
    }
    if (request->code) {
        error_describe(request->error, request->code, "%s", broker->trouble.message);
    }
    io_thread_complete(&broker->io, request_queue_pop(&broker->io.waiting));
}
