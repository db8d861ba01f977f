/* Accepting connections, and evicting old ones when there are too many. The server accepts them itself, so that clients
 * without the token can neither use up its memory or descriptors, nor keep other clients out. */
#ifndef MOONQ_HTTP_LISTENER_H
#define MOONQ_HTTP_LISTENER_H

#include "http/connections.h"

/* Accepts waiting connections, and evicts others to stay within the limit. Pauses accepting if none can be evicted. */
void listener_accept(struct server *server);
/* Ends a pause in accepting if that is due. Returns when to call it again, or NEVER. */
int64_t listener_resume(struct server *server);
/* Evicts the oldest anonymous connection if there is no capacity for one more. */
void listener_limit_anonymous(struct server *server);
/* Whether the connection's next reply should be its last, to free capacity for others. */
bool listener_wants_closed(const struct connection *connection);

#endif
