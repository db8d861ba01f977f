#include "net/resolver.h"

#include "base/c_locale.h"
#include "os/platform.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

struct lookup {
    _Atomic int references;
    _Atomic int status; /* of getaddrinfo, and stored after `found` */
    int descriptor;
    struct addrinfo *found;
    struct addrinfo local; /* for a Unix socket */
    struct sockaddr_un path;
    char port[12];
    char host[];
};

static void resolve(struct lookup *lookup, int flags) {
    struct addrinfo hints = {.ai_flags = AI_NUMERICSERV | flags, .ai_socktype = SOCK_STREAM};
    atomic_store(&lookup->status, getaddrinfo(lookup->host, lookup->port, &hints, &lookup->found));
}

static void *resolve_name(void *argument) {
    struct lookup *lookup = argument;
    platform_name_thread("moonq-resolver");
    resolve(lookup, 0);
    platform_wakeup_signal(lookup->descriptor);
    lookup_release(lookup);
    return NULL;
}

/* Returns 0 or an errno. */
static int start_thread(struct lookup *lookup) {
    lookup->descriptor = platform_wakeup_open();
    if (lookup->descriptor < 0) {
        return errno;
    }
    pthread_t thread;
    lookup->references++;
    int failure = platform_start_masked_thread(&thread, resolve_name, lookup);
    if (failure) {
        lookup->references--;
        return failure;
    }
    return pthread_detach(thread);
}

static void name_socket(struct lookup *lookup) {
    lookup->path.sun_family = AF_UNIX;
    memcpy(lookup->path.sun_path, lookup->host, strnlen(lookup->host, sizeof lookup->path.sun_path - 1));
    lookup->local = (struct addrinfo){
        .ai_family = AF_UNIX, .ai_addr = (struct sockaddr *)&lookup->path, .ai_addrlen = sizeof lookup->path};
}

struct lookup *lookup_start(const struct address *address) {
    struct lookup *lookup = calloc(1, sizeof *lookup + strlen(address->host) + 1);
    if (!lookup) {
        return NULL;
    }
    lookup->references = 1;
    lookup->descriptor = -1;
    memcpy(lookup->host, address->host, strlen(address->host) + 1);
    snprintf(lookup->port, sizeof lookup->port, "%d", address->port);
    if (address->port == 0) {
        name_socket(lookup);
        return lookup;
    }
    resolve(lookup, AI_NUMERICHOST);
    int failure = lookup->status == 0 ? 0 : start_thread(lookup);
    if (failure) {
        lookup_release(lookup);
        errno = failure;
        return NULL;
    }
    return lookup;
}

void lookup_release(struct lookup *lookup) {
    if (!lookup || atomic_fetch_sub(&lookup->references, 1) > 1) {
        return;
    }
    if (lookup->found) {
        freeaddrinfo(lookup->found);
    }
    if (lookup->descriptor >= 0) {
        close(lookup->descriptor);
    }
    free(lookup);
}

int lookup_descriptor(const struct lookup *lookup) {
    return lookup->descriptor;
}

const struct addrinfo *lookup_result(const struct lookup *lookup, const char **reason) {
    int status = atomic_load(&lookup->status);
    if (status != 0) {
        locale_t original = uselocale(c_locale());
        *reason = gai_strerror(status);
        uselocale(original);
        return NULL;
    }
    return lookup->found ? lookup->found : &lookup->local;
}
