/* What the targets that read stored jobs share. */
#ifndef MOONQ_SPEC_FUZZ_JOBS_H
#define MOONQ_SPEC_FUZZ_JOBS_H

#include "core/job.h"
#include "os/clock.h"

/* All that a store needs to read a job. */
struct fuzz_world {
    struct settings *settings;
    struct catalog catalog;
    struct clock clock;
};

void fuzz_world_open(struct fuzz_world *world);
void fuzz_world_close(struct fuzz_world *world);

/* The job that a JSON entry such as {"task": "a", "timeout": "1s"} asks for, or NULL if that is refused. */
moonq_job *fuzz_job_from_entry(struct fuzz_world *world, struct slice entry);

/* It can be shown, and its retries can be timed. */
void fuzz_expect_sound_job(const moonq_job *job);
/* In their ids, names, options and payloads. */
void fuzz_expect_same_job(const moonq_job *one, const moonq_job *other);
/* In their attempts and errors. */
void fuzz_expect_same_history(const moonq_job *one, const moonq_job *other);

#endif
