#include "store/errands.h"

#include <stdlib.h>

void line_join(struct line *line, struct line *others) {
    if (others->first) {
        *(line->first ? &line->last->next : &line->first) = others->first;
        line->last = others->last;
    }
    *others = (struct line){0};
}

void line_push(struct line *line, struct store_errand *errand) {
    errand->next = NULL;
    line_join(line, &(struct line){errand, errand});
}

struct store_errand *line_pop(struct line *line) {
    struct store_errand *errand = line->first;
    line->first = errand->next;
    return errand;
}

static void hand_in(struct tray *tray, struct line *line, struct store_errand *errand) {
    errand->arrived_ns = os_monotonic_ns();
    lock_acquire(&tray->lock);
    errand->is_late = tray->sealed;
    line_push(line, errand);
    tray->ring(tray);
    lock_release(&tray->lock);
}

void tray_hand_in_batch(struct tray *tray, struct store_batch *batch) {
    batch->errand = (struct store_errand){batch->errand.patient};
    batch->code = MOONQ_OK;
    batch->claim_count = 0;
    hand_in(tray, batch->put_count > 0 ? &tray->arrivals : &tray->urgent, &batch->errand);
}

void tray_hand_in_query(struct tray *tray, struct store_query *query) {
    query->errand = (struct store_errand){query->errand.patient, .is_query = true};
    query->code = MOONQ_OK;
    query->count = 0;
    query->key_conflicts = 0;
    query->start_wait_ns = 0;
    hand_in(tray, &tray->arrivals, &query->errand);
}

void tray_seal(struct tray *tray) {
    lock_acquire(&tray->lock);
    tray->sealed = true;
    atomic_min_i64(&tray->sealed_ns, os_monotonic_ns());
    tray->ring(tray);
    lock_release(&tray->lock);
}

void tray_close(struct tray *tray) {
    lock_acquire(&tray->lock);
    tray->closing = true;
    tray->ring(tray);
    lock_release(&tray->lock);
}

bool tray_collect(struct tray *tray) {
    struct line all = {0};
    lock_acquire(&tray->lock);
    line_join(&all, &tray->urgent);
    line_join(&all, &tray->waiting);
    line_join(&all, &tray->arrivals);
    bool closing = tray->closing;
    lock_release(&tray->lock);
    tray->waiting = all;
    return all.first || !closing;
}

void errand_fail(struct store_errand *errand, moonq_code code, const char *message, bool is_hopeless) {
    if (errand->is_query) {
        struct store_query *query = query_of(errand);
        query->code = error_set(query->error, code, "%s", message);
        query->done(query);
        return;
    }
    struct store_batch *batch = batch_of(errand);
    for (size_t i = 0; i < batch->progress_count; i++) {
        free(batch->progress[i].progress);
    }
    free(errand->refusal);
    batch->code = error_set(batch->error, code, "%s", message);
    batch->put_code = code;
    batch->hopeless = is_hopeless;
    batch->done(batch);
}

void batch_keep_refusal(struct store_batch *batch, const moonq_error *refusal) {
    batch->put_code = refusal->code;
    batch->errand.refusal = batch->errand.refusal ? batch->errand.refusal : malloc(sizeof *refusal);
    if (batch->errand.refusal) {
        *batch->errand.refusal = *refusal;
    }
}

void batch_give_refusal(struct store_batch *batch) {
    moonq_error *refusal = batch->errand.refusal;
    if (batch->put_code) {
        error_describe(batch->error, batch->put_code, "%s", refusal ? refusal->message : CODE_NAMES[batch->put_code]);
    }
    free(refusal);
    batch->errand.refusal = NULL;
}

void query_withdraw_answer(struct store_query *query) {
    for (size_t i = 0; query->jobs && i < query->count; i++) {
        job_release(query->jobs[i]);
    }
    free(query->jobs);
    query->jobs = NULL;
    query->weight = 0;
    if (query->action == STORE_TALLY) {
        free(query->tally->unlisted);
        query->tally->unlisted = NULL;
    }
}
