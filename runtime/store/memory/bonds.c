/* Blocking jobs, and releasing or failing them as those that they wait for end. */
#include "store/memory/bonds.h"

#include <stdlib.h>

/* By id, because the job may be gone by the time that it is needed. */
struct dependant {
    struct job_id id;
    size_t position; /* in its `after` */
};

struct bond *bond_find(const struct memory_store *store, struct job_id id) {
    return (struct bond *)id_table_find(&store->bonds, id);
}

struct bond *bond_of(struct memory_store *store, moonq_job *job) {
    struct bond *bond = bond_find(store, job->entry.id);
    size_t input_count = job_constraints(job) ? job_constraints(job)->after_count : 0;
    if (!bond && (bond = calloc(1, sizeof *bond + input_count * sizeof(moonq_job *)))) {
        bond->entry.id = job->entry.id;
        bond->job = job;
        bond->input_count = input_count;
        id_table_add(&store->bonds, &bond->entry);
    }
    return bond;
}

static void drop_steps(struct bond *bond) {
    blob_map_close(&bond->steps);
    bond->steps = (struct blob_map){0};
    bond->step_bytes = 0;
    buffer_free(&bond->children_in_steps);
    buffer_free(&bond->plain_children);
}

static void free_bond(struct bond *bond) {
    for (size_t i = 0; i < bond->input_count; i++) {
        job_release(bond->inputs[i]);
    }
    drop_steps(bond);
    buffer_free(&bond->dependants);
    free(bond);
}

static void leave_blocked(struct memory_store *store, struct bond *bond) {
    if (bond->blocked_turn > 0) {
        *(bond->previous_blocked ? &bond->previous_blocked->next_blocked : &store->first_blocked) = bond->next_blocked;
        *(bond->next_blocked ? &bond->next_blocked->previous_blocked : &store->last_blocked) = bond->previous_blocked;
        bond->blocked_turn = 0;
    }
}

static void join_blocked(struct memory_store *store, struct bond *bond) {
    bond->blocked_turn = ++store->last_blocked_turn;
    bond->previous_blocked = store->last_blocked;
    bond->next_blocked = NULL;
    *(store->last_blocked ? &store->last_blocked->next_blocked : &store->first_blocked) = bond;
    store->last_blocked = bond;
}

static void cut_bond(struct memory_store *store, struct bond *bond) {
    leave_blocked(store, bond);
    id_table_remove(&store->bonds, &bond->entry);
    free_bond(bond);
}

void bond_clear_obstacle(struct memory_store *store, struct bond *bond) {
    if (bond->job->state == MOONQ_STATE_BLOCKED && --bond->obstacles == 0) {
        leave_blocked(store, bond);
        waiting_unblock(store, bond->job);
    }
}

static void fail_blocked(struct memory_store *store, moonq_job *job, struct job_result *result) {
    store->blocked_count--;
    job->result = job_result_supersede(job->result, result);
    archive_finish(store, job_retain(job), MOONQ_STATE_FAILED);
    moonq_job *handler = store->listener.failure_job ? store->listener.failure_job(store->listener.context, job) : NULL;
    if (handler) {
        waiting_admit_follow_up(store, handler);
        signal_listener(store, STORE_WORK_ARRIVED);
    }
    job_release(job);
}

/* `dependency` is NULL if it is gone. A shutdown cancels what cannot run, rather than failing it. */
static void doom(struct memory_store *store, moonq_job *job, const moonq_job *dependency) {
    char id[MOONQ_ID_SIZE];
    if (dependency && dependency->state == MOONQ_STATE_CANCELLED && store->is_shutting_down) {
        waiting_cancel(store, job);
        return;
    }
    id_format(dependency ? dependency->entry.id : job->entry.id, id);
    struct job_result *result = job_result_of_dependency(id, dependency ? dependency->state : -1);
    fail_blocked(store, job, job_result_or_fallback(result, MOONQ_KIND_DEPENDENCY));
}

static bool await(struct memory_store *store, struct bond *bond, moonq_job *dependency, size_t position) {
    struct bond *awaited = bond_of(store, dependency);
    if (awaited) {
        buffer_append(&awaited->dependants, &(struct dependant){bond->entry.id, position}, sizeof(struct dependant));
        bond->obstacles++;
    }
    return awaited && !awaited->dependants.failed;
}

static bool may_yet_be_done(const moonq_job *job) {
    return !state_is_final(job->state) || job->state == MOONQ_STATE_FAILED;
}

static void fail_without_memory(struct memory_store *store, moonq_job *job) {
    fail_blocked(store, job, job_result_or_fallback(NULL, MOONQ_KIND_MEMORY));
}

/* Returns false, having failed the job, if it cannot run. Even then it is tied to every dependency that may yet be
 * done, because an operator may retry it after `keep` has dropped them. */
static bool tie_to_dependencies(struct memory_store *store, struct bond *bond, const moonq_job **outcomes) {
    const struct job_constraints *constraints = job_constraints(bond->job);
    bool is_doomed = false;
    const moonq_job *culprit = NULL;
    for (size_t i = 0; i < constraints->after_count; i++) {
        if (bond->inputs[i]) {
            continue;
        }
        moonq_job *stored = index_find(store, constraints->after[i]);
        const moonq_job *dependency = outcomes && outcomes[i] ? outcomes[i] : stored;
        dependency = dependency ? dependency : unique_recall(store, constraints->after[i]);
        if (dependency && dependency->state == MOONQ_STATE_DONE) {
            bond->inputs[i] = job_retain(dependency);
            continue;
        }
        if (!is_doomed && (!dependency || state_is_final(dependency->state))) {
            is_doomed = true;
            culprit = dependency;
        }
        if (stored && may_yet_be_done(stored) && !await(store, bond, stored, i)) {
            fail_without_memory(store, bond->job);
            return false;
        }
    }
    if (is_doomed) {
        doom(store, bond->job, culprit);
    }
    return !is_doomed;
}

static bool take_unique_key(struct memory_store *store, struct bond *bond) {
    bool must_wait = false;
    bool is_taken = unique_take(store, bond->job, &must_wait);
    bond->obstacles += must_wait;
    return is_taken;
}

void bonds_tie(struct memory_store *store, moonq_job *job, const moonq_job **outcomes) {
    const struct job_constraints *constraints = job_constraints(job);
    struct bond *bond = bond_of(store, job);
    if (bond) {
        bond->obstacles = 1;
        join_blocked(store, bond);
    }
    if (!bond || (constraints->unique && !take_unique_key(store, bond)) ||
        (constraints->key && !key_lines_join(store, bond, constraints->key))) {
        fail_without_memory(store, job);
    } else if (waiting_is_hopeless(store, job)) {
        waiting_cancel(store, job);
    } else if (tie_to_dependencies(store, bond, outcomes)) {
        bond_clear_obstacle(store, bond);
    }
}

static void tell_dependants(struct memory_store *store, struct bond *bond) {
    const struct dependant *dependants = (const struct dependant *)bond->dependants.data;
    for (size_t i = 0; i < bond->dependants.size / sizeof *dependants; i++) {
        break_if_due(store);
        struct bond *waiter = bond_find(store, dependants[i].id);
        size_t position = dependants[i].position;
        /* The id may have gone to another job since. */
        if (!waiter || position >= waiter->input_count || waiter->inputs[position] ||
            !id_equals(job_constraints(waiter->job)->after[position], bond->entry.id)) {
            continue;
        }
        if (bond->job->state == MOONQ_STATE_DONE) {
            waiter->inputs[position] = job_retain(bond->job);
            bond_clear_obstacle(store, waiter);
        } else if (waiter->job->state == MOONQ_STATE_BLOCKED) {
            doom(store, waiter->job, bond->job);
        }
    }
    /* An operator may yet retry it, and then they need its result. */
    if (bond->job->state != MOONQ_STATE_FAILED) {
        buffer_free(&bond->dependants);
    }
}

void bonds_note_end(struct memory_store *store, moonq_job *job) {
    struct bond *bond = bond_find(store, job->entry.id);
    if (!bond) {
        return;
    }
    if (job_constraints(job) && job_constraints(job)->unique) {
        unique_note_end(store, job);
    }
    leave_blocked(store, bond);
    job_retain(job);
    bond->has_ended = true;
    bond->next_ended = NULL;
    *(store->first_ended ? &store->last_ended->next_ended : &store->first_ended) = bond;
    store->last_ended = bond;
}

void bonds_release(struct memory_store *store) {
    for (struct bond *bond; !store->is_on_break && (bond = store->first_ended);) {
        moonq_job *job = bond->job;
        store->first_ended = bond->next_ended;
        if (bond->line) {
            key_lines_leave(store, bond);
        }
        tell_dependants(store, bond);
        bond->has_ended = false;
        if (job->state != MOONQ_STATE_FAILED || (job->store_flags & MARK_FORGOTTEN)) {
            cut_bond(store, bond);
        }
        job_release(job);
        break_if_due(store);
    }
}

void bonds_hand_on(struct memory_store *store, moonq_job *fresh) {
    struct bond *bond = bond_find(store, fresh->entry.id);
    if (bond) {
        bond->job = fresh;
    }
}

void bonds_drop_steps(struct memory_store *store, const moonq_job *job) {
    struct bond *bond = bond_find(store, job->entry.id);
    if (bond) {
        drop_steps(bond);
    }
}

void bonds_forget(struct memory_store *store, const moonq_job *job) {
    struct bond *bond = bond_find(store, job->entry.id);
    if (bond && bond->job == job && !bond->has_ended) {
        cut_bond(store, bond);
    }
}

/* The bookmark has a job's turn and id. If that job has moved on, its place is sought from the start of the list. */
void bonds_browse_blocked(const struct memory_store *store, struct page *page) {
    const int64_t *parts = page->cursor.parts;
    uint64_t turn = (uint64_t)parts[0];
    const struct bond *bond = bond_find(store, (struct job_id){(uint64_t)parts[1], (uint64_t)parts[2]});
    if (!bond || turn == 0 || bond->blocked_turn != turn) {
        bond = store->first_blocked;
    }
    while (bond && bond->blocked_turn <= turn) {
        bond = bond->next_blocked;
    }
    for (; bond && !page->is_closed; bond = bond->next_blocked) {
        struct job_id id = bond->entry.id;
        struct page_cursor next = {{(int64_t)bond->blocked_turn, (int64_t)id.origin, (int64_t)id.sequence}};
        browse_offer(page, bond->job, next);
    }
}

void bonds_close(struct memory_store *store) {
    for (struct id_entry *entry = id_table_next(&store->bonds, NULL), *next; entry; entry = next) {
        next = id_table_next(&store->bonds, entry);
        free_bond((struct bond *)entry);
    }
    id_table_close(&store->bonds);
    key_lines_close(store);
}
