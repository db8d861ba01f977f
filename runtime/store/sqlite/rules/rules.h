/* The rules between jobs: what blocks a job, and what follows from its end. */
#ifndef MOONQ_STORE_SQLITE_RULES_RULES_H
#define MOONQ_STORE_SQLITE_RULES_RULES_H

#include "store/dedupe.h"
#include "store/sqlite/jobs/jobs.h"

/* ---- rules.c ---- */

/* For a new or retried job that is in the blocked list and has its dependencies written: takes its keys, and counts
 * what it must wait for. */
void sqlite_block(struct sqlite_store *store, int64_t seq, const moonq_job *job, bool supersedes);
/* For each job that has ended since the last call: frees its unique key, lets the next job of its key go, and tells its
 * dependants. Jobs that end as a result are handled too, without recursion. What does not fit goes to the backlog. */
void sqlite_release(struct sqlite_store *store);
/* The part of a release that may be long: telling the dependants after the rowid `cursor`. */
void sqlite_release_dependants(struct sqlite_store *store, struct ended_job ended, int64_t cursor);
/* Deletes a finished job, and frees its unique key. */
void row_erase(struct sqlite_store *store, int64_t seq);

/* ---- dependencies.c ---- */

/* Writes one entry of a job's `after`, and returns whether that dependency was found. `outcome` may be NULL. A staged
 * job counts only if its seq is in `own`, and otherwise sets the transaction's `met_staged`. */
bool dependency_write(struct sqlite_store *store, int64_t seq, int64_t position, struct job_id id,
                      const moonq_job *outcome, struct range own);
/* Sets a blocked job's pending count to `pending` plus its unfinished dependencies from `position` on. Fails the job
 * if a dependency can never be done. */
void dependencies_count(struct sqlite_store *store, int64_t seq, int64_t position, int64_t pending);
void dependencies_resume_count(struct sqlite_store *store, int64_t seq);
/* Tells the dependants after the rowid `*cursor`, until the chunk is full. Returns whether all have been told. */
bool dependants_tell(struct sqlite_store *store, struct ended_job ended, int64_t *cursor);

/* ---- key_order.c ---- */

/* Returns whether another job of the key is ahead. */
bool key_queue_join(struct sqlite_store *store, int64_t seq, const moonq_job *job);
void key_queue_leave(struct sqlite_store *store, int64_t seq);

/* ---- unique.c ---- */

/* If the job `supersedes` the key's owner, the caller adds 1 to the job's pending count, until the old owner ends. */
void unique_key_take(struct sqlite_store *store, int64_t seq, const moonq_job *job, bool supersedes);
/* For a job that has ended: frees its key, at once or after `unique_for`. */
void unique_key_free(struct sqlite_store *store, int64_t seq);
bool unique_key_find(void *store, const struct queue *queue, const char *unique, struct unique_owner *owner);
bool unique_owner_is_superseded(struct sqlite_store *store, int64_t seq);
/* Gives a waiting owner a new payload and fresh attempts. */
void unique_owner_replace(struct sqlite_store *store, int64_t seq, struct slice payload);
/* Whether the job came with `replace`, and so can expect its own payload to be replaced. */
bool unique_owner_is_replaceable(struct sqlite_store *store, int64_t seq);
/* The record of a finished job that still owns its key, whatever `keep` says, or NULL. */
moonq_job *unique_owner_find_finished(struct sqlite_store *store, struct job_id id);

/* ---- idempotency.c ---- */

/* The digest of the idempotency key with this id, or 0 if the key is not remembered. If it is, sets `job`. */
int64_t key_record_find(struct sqlite_store *store, struct job_id id, struct job_id *job);
/* For a job whose key is not remembered. `final_id` is the job's own id, or that of the job that it duplicates. */
void key_record_write(struct sqlite_store *store, const moonq_job *job, struct job_id final_id);
void key_record_note_end(struct sqlite_store *store, int64_t seq);
bool key_records_need_trimming(struct sqlite_store *store);
void key_records_trim(struct sqlite_store *store);

#endif
