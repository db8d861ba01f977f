/* Resolves a host name with getaddrinfo, on a detached thread, so that a slow lookup can be abandoned. */
#ifndef MOONQ_NET_RESOLVER_H
#define MOONQ_NET_RESOLVER_H

#include "core/settings.h"

#include <netdb.h>

struct lookup;

/* Returns NULL with errno set on failure. */
struct lookup *lookup_start(const struct address *address);
/* May be called before the lookup has finished. Accepts NULL. */
void lookup_release(struct lookup *lookup);

/* A descriptor that becomes readable when the lookup has finished, or -1 if it finished at once. */
int lookup_descriptor(const struct lookup *lookup);
/* Returns the addresses to try, which last as long as the lookup, or NULL with `*reason` set. */
const struct addrinfo *lookup_result(const struct lookup *lookup, const char **reason);

#endif
