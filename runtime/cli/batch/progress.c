#include "cli/batch/progress.h"

#include "base/units.h"
#include "cli/terminal/terminal.h"
#include "os/clock.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { REDRAW_MILLISECONDS = 100 };

static double seconds_now(void) {
    return seconds_from_ns(os_monotonic_ns());
}

/* There is no status line if the input is a terminal, since it would overwrite what is typed. */
void progress_start(struct batch_progress *progress, int input) {
    struct stat status;
    bool is_file = fstat(input, &status) == 0 && S_ISREG(status.st_mode);
    *progress = (struct batch_progress){
        .visible = isatty(STDERR_FILENO) && !isatty(input),
        .started_at = seconds_now(),
        .input_size = is_file ? (uint64_t)status.st_size : 0,
    };
    progress->shown_at = progress->started_at;
}

static uint64_t jobs_run(const struct totals *totals) {
    return totals->done + totals->failed;
}

/* The unread part of a file is taken to have lines as long as the rest. Negative if there is no telling. */
static double lines_left(const struct batch_progress *progress, const struct window *window,
                         const struct lines *lines) {
    if (lines_are_exhausted(lines)) {
        return (double)window->unfinished;
    }
    if (lines->bytes_consumed == 0 || progress->input_size < lines->bytes_consumed) {
        return -1;
    }
    double unread_bytes = (double)(progress->input_size - lines->bytes_consumed);
    return (double)window->unfinished + unread_bytes * (double)lines->count / (double)lines->bytes_consumed;
}

static void draw(const struct batch_progress *progress, const struct window *window, const struct lines *lines) {
    const struct totals *totals = &window->totals;
    double elapsed = progress->shown_at - progress->started_at;
    double left = lines_left(progress, window, lines);
    char estimate[48] = "";
    if (left >= 0 && totals->lines_finished > 0) {
        uint64_t seconds = (uint64_t)(left * elapsed / (double)totals->lines_finished) + 1;
        snprintf(estimate, sizeof estimate, ", %" PRIu64 "m%02ds left", seconds / 60, (int)(seconds % 60));
    }
    char text[192];
    snprintf(text, sizeof text, "%" PRIu64 " done, %" PRIu64 " failed, %zu waiting, %.1f/s%s", totals->done,
             totals->failed + totals->rejected, window->unfinished, (double)jobs_run(totals) / elapsed, estimate);
    terminal_show_status(text);
}

int progress_update(struct batch_progress *progress, const struct window *window, const struct lines *lines) {
    if (!progress->visible) {
        return -1;
    }
    double now = seconds_now();
    if ((now - progress->shown_at) * 1000 >= REDRAW_MILLISECONDS) {
        progress->shown_at = now;
        draw(progress, window, lines);
    }
    return REDRAW_MILLISECONDS;
}

void progress_summarize(const struct batch_progress *progress, const struct window *window) {
    const struct totals *totals = &window->totals;
    double elapsed = seconds_now() - progress->started_at;
    if (window->arguments->json) {
        char record[192];
        snprintf(record, sizeof record,
                 "{\"cancelled\":%" PRIu64 ",\"done\":%" PRIu64 ",\"failed\":%" PRIu64 ",\"rejected\":%" PRIu64
                 ",\"seconds\":%.3f}",
                 totals->cancelled, totals->done, totals->failed, totals->rejected, elapsed);
        terminal_plain_message(record);
        return;
    }
    terminal_message("%" PRIu64 " done, %" PRIu64 " failed, %" PRIu64 " cancelled, %" PRIu64 " rejected in %.2fs",
                     totals->done, totals->failed, totals->cancelled, totals->rejected, elapsed);
}
