/* A library whose calls no signal ends, like those of some database drivers. Each call makes the file "entered" in
 * `folder`, and returns once that folder has a file "gate", or has been removed. stuck.lua calls them. */
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <unistd.h>

void stuck_block(const char *folder);
void stuck_spin(const char *folder);

static int enter(const char *folder) {
    int descriptor = open(folder, O_DIRECTORY | O_CLOEXEC);
    close(openat(descriptor, "entered", O_CREAT | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR));
    return descriptor;
}

static bool may_return(int folder) {
    return faccessat(folder, "gate", F_OK, 0) == 0 || faccessat(folder, "entered", F_OK, 0) != 0;
}

void stuck_block(const char *folder) {
    int changes = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    inotify_add_watch(changes, folder, IN_CREATE | IN_DELETE);
    int descriptor = enter(folder);
    while (!may_return(descriptor)) {
        char events[4096];
        if (read(changes, events, sizeof events) <= 0) {
            /* The timeout matters only if the user has run out of inotify instances. */
            poll(&(struct pollfd){.fd = changes, .events = POLLIN}, 1, 1000);
        }
    }
    close(descriptor);
    close(changes);
}

void stuck_spin(const char *folder) {
    int descriptor = enter(folder);
    while (!may_return(descriptor)) {
    }
    close(descriptor);
}
