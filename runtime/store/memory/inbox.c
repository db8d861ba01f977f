#include "store/memory/inbox.h"

#include "core/wrr.h"

#include <stdlib.h>

struct STORE_DATA memory_claim {
    struct store_claim *next_cancelled;
};
STORE_DATA_FITS(struct memory_claim, struct store_claim);

static struct memory_claim *memory_claim_of(const struct store_claim *claim) {
    return (struct memory_claim *)claim->store_data;
}

enum { DEFAULT_CAPACITY = 1000000 };

bool inbox_open(struct inbox *inbox, const struct settings *settings) {
    *inbox = (struct inbox){.summary = INBOX_EMPTY};
    inbox->gates = platform_allocate_aligned(settings->queues.count * sizeof *inbox->gates);
    for (size_t i = 0; inbox->gates && i < settings->queues.count; i++) {
        const struct queue_settings *queue = ring_at(&settings->queues, i);
        struct gate *gate = &inbox->gates[i];
        gate->capacity = queue->capacity == UNSET ? DEFAULT_CAPACITY : (uint64_t)queue->capacity;
        gate->producer_capacity = producer_capacity(gate->capacity, (uint64_t)settings->workers);
    }
    return inbox->gates != NULL;
}

void inbox_close(struct inbox *inbox) {
    while (inbox->jobs.count > 0) {
        job_release(ring_pop(&inbox->jobs));
    }
    ring_free(&inbox->jobs);
    free(inbox->gates);
}

static struct gate *gate_of(const struct inbox *inbox, const struct enqueue_item *put) {
    return &inbox->gates[put->job->queue->index];
}

static moonq_code pass_gate(struct inbox *inbox, const struct enqueue_item *put, moonq_error *error) {
    if (inbox->sealed && !put->parent) {
        return refuse_during_shutdown(error);
    }
    for (const struct store_claim *claim = inbox->cancelled; claim; claim = memory_claim_of(claim)->next_cancelled) {
        if (claim->token == put->parent) {
            return refuse_stopped_parent(error);
        }
    }
    if (put->existed) {
        return MOONQ_OK;
    }
    struct gate *gate = gate_of(inbox, put);
    uint64_t capacity = put->uses_producer_capacity ? gate->producer_capacity : gate->capacity;
    if (gate->entered - gate->left_when_last_seen >= capacity) {
        gate->left_when_last_seen = atomic_load(&gate->left);
    }
    if (gate->entered - gate->left_when_last_seen >= capacity) {
        return refuse_when_full(put->job->queue, gate->capacity, error);
    }
    gate->entered++;
    return MOONQ_OK;
}

static moonq_code pass_gates(struct inbox *inbox, const struct enqueue_item *items, size_t count, moonq_error *error) {
    for (size_t passed = 0; passed < count; passed++) {
        moonq_code code = pass_gate(inbox, &items[passed], error);
        if (code) {
            for (size_t i = 0; i < passed; i++) {
                gate_of(inbox, &items[i])->entered -= !items[i].existed;
            }
            return code;
        }
    }
    return MOONQ_OK;
}

static void append(struct inbox *inbox, moonq_job *job) {
    int summary = job->state == MOONQ_STATE_READY && job_priority(job) == 0 ? (int)job->queue->index : INBOX_MIXED;
    int before = atomic_load_explicit(&inbox->summary, memory_order_relaxed);
    if (before != summary && before != INBOX_MIXED) {
        atomic_store(&inbox->summary, before == INBOX_EMPTY ? summary : INBOX_MIXED);
    }
    ring_push(&inbox->jobs, job);
}

moonq_code inbox_accept(struct inbox *inbox, const struct enqueue_item *items, size_t count, moonq_error *error) {
    lock_acquire(&inbox->lock);
    moonq_code code =
        ring_reserve(&inbox->jobs, count) ? pass_gates(inbox, items, count, error) : error_no_memory(error);
    for (size_t i = 0; i < count && !code; i++) {
        append(inbox, items[i].job);
    }
    lock_release(&inbox->lock);
    return code;
}

moonq_code inbox_let_through(struct inbox *inbox, const struct enqueue_item *items, size_t count, moonq_error *error) {
    lock_acquire(&inbox->lock);
    moonq_code code = pass_gates(inbox, items, count, error);
    lock_release(&inbox->lock);
    return code;
}

int inbox_collect(struct inbox *inbox, struct ring *jobs) {
    struct ring empty = *jobs;
    lock_acquire(&inbox->lock);
    *jobs = inbox->jobs;
    inbox->jobs = empty;
    int summary = atomic_exchange(&inbox->summary, INBOX_EMPTY);
    lock_release(&inbox->lock);
    return summary;
}

void inbox_seal(struct inbox *inbox) {
    lock_acquire(&inbox->lock);
    inbox->sealed = true;
    lock_release(&inbox->lock);
}

void inbox_bar_children(struct inbox *inbox, struct store_claim *claim) {
    lock_acquire(&inbox->lock);
    memory_claim_of(claim)->next_cancelled = inbox->cancelled;
    inbox->cancelled = claim;
    lock_release(&inbox->lock);
}

void inbox_forget_bar(struct inbox *inbox, const struct store_claim *claim) {
    lock_acquire(&inbox->lock);
    struct store_claim **link = &inbox->cancelled;
    while (*link != claim) {
        link = &memory_claim_of(*link)->next_cancelled;
    }
    *link = memory_claim_of(claim)->next_cancelled;
    lock_release(&inbox->lock);
}

void inbox_count_entry(struct inbox *inbox, const struct queue *queue) {
    lock_acquire(&inbox->lock);
    inbox->gates[queue->index].entered++;
    lock_release(&inbox->lock);
}
