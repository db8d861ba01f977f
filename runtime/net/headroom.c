#include "net/headroom.h"

#include "os/platform.h"

#include <errno.h>
#include <unistd.h>

/* One to poll with, one for the timer, and a pipe for signals. */
enum { DESCRIPTORS_OF_A_BASE = 4 };

int headroom_for_event_base(void) {
    int descriptors[DESCRIPTORS_OF_A_BASE];
    int count = 0;
    while (count < DESCRIPTORS_OF_A_BASE && (descriptors[count] = platform_wakeup_open()) >= 0) {
        count++;
    }
    int failure = count < DESCRIPTORS_OF_A_BASE ? errno : 0;
    while (count > 0) {
        close(descriptors[--count]);
    }
    return failure;
}
