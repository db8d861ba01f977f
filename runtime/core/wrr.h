/* Sharing a runtime fairly: starts between queues, and a queue's capacity between a feeder and running tasks. */
#ifndef MOONQ_CORE_WRR_H
#define MOONQ_CORE_WRR_H

#include <stddef.h>
#include <stdint.h>

/* Smooth weighted round robin: busy queues get starts in the exact ratio of their weights, evenly interleaved,
 * and an idle queue saves nothing up. For each start, enter every queue that has work into a zeroed round. */
struct wrr_entry {
    int64_t weight;
    int64_t credit;
};

struct wrr_round {
    struct wrr_entry *leader;
    int64_t total_weight;
};

static inline void wrr_add(struct wrr_round *round, struct wrr_entry *share) {
    share->credit += share->weight;
    round->total_weight += share->weight;
    if (!round->leader || share->credit > round->leader->credit) {
        round->leader = share;
    }
}

/* The queue whose turn it is, or NULL if none entered. */
static inline struct wrr_entry *wrr_pick(struct wrr_round *round) {
    if (round->leader) {
        round->leader->credit -= round->total_weight;
    }
    return round->leader;
}

/* How far a bulk feeder may fill a queue: enough to keep the workers busy, and little enough that each of its
 * jobs can enqueue many more. */
static inline uint64_t producer_capacity(uint64_t capacity, uint64_t workers) {
    uint64_t for_workers = workers < capacity / 2 ? workers : capacity / 2;
    uint64_t share = capacity / 256 > for_workers ? capacity / 256 : for_workers;
    return share > 0 ? share : 1;
}

#endif
