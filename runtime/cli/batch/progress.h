/* The progress of a batch: a status line while it runs on a terminal, and a summary at its end. */
#ifndef MOONQ_CLI_BATCH_PROGRESS_H
#define MOONQ_CLI_BATCH_PROGRESS_H

#include "cli/batch/window.h"
#include "cli/input/lines.h"

struct batch_progress {
    bool visible;
    double started_at;
    double shown_at;
    uint64_t input_size; /* 0 unless the input is a file */
};

void progress_start(struct batch_progress *progress, int input);

/* Redraws the status line if that is due. Returns the milliseconds until the next time, or -1 for never. */
int progress_update(struct batch_progress *progress, const struct window *window, const struct lines *lines);

void progress_summarize(const struct batch_progress *progress, const struct window *window);

#endif
