#include "engine/exhibit.h"

#include "base/text.h"
#include "engine/attempt.h"

/* Jobs that are over before each of this many looks are too quick to be worth showing. */
enum { MOST_LOOKS = 8 };

void exhibit_progress(struct attempt *attempt, const struct progress *progress) {
    struct shown_progress shown = {attempt_stop_state(attempt).serial, progress->fraction, progress->has_note};
    struct slice note = text_truncate(slice_of(progress->has_note ? progress->note : ""), LONGEST_SHOWN_NOTE);
    memcpy(shown.note, note.data, note.size);
    lock_acquire(&attempt->exhibit.lock);
    attempt->exhibit.progress = shown;
    lock_release(&attempt->exhibit.lock);
}

static uint64_t serial_of_task(const struct attempt *attempt) {
    struct stop_state watch = attempt_stop_state(attempt);
    return watch.is_task ? watch.serial : 0;
}

struct sighting exhibit_look(struct attempt *attempt) {
    struct exhibit *exhibit = &attempt->exhibit;
    for (int looks = 0; looks < MOST_LOOKS; looks++) {
        uint64_t serial = serial_of_task(attempt);
        struct sighting sighting = {.task = exhibit->task,
                                    .queue = exhibit->queue,
                                    .id = {exhibit->origin, exhibit->sequence},
                                    .started_ns = exhibit->started_ns,
                                    .number = exhibit->number};
        if (serial != 0 && serial == serial_of_task(attempt)) {
            lock_acquire(&exhibit->lock);
            sighting.progress = exhibit->progress.serial == serial ? exhibit->progress : (struct shown_progress){0};
            lock_release(&exhibit->lock);
            return sighting;
        }
    }
    return (struct sighting){0};
}
