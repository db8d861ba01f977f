/* Running a request's handler, in the loop or in a thread pool. */
#ifndef MOONQ_HTTP_DISPATCH_H
#define MOONQ_HTTP_DISPATCH_H

#include "http/request.h"

/* Once the whole request has been read: does what cannot block, and returns whether the reply is ready. */
bool dispatch_inline(struct server_request *request);
/* Gives a request that dispatch_inline could not finish to a thread pool or to the waiters. Returns true if the reply
 * is ready instead. Otherwise the caller must suspend the connection, which is resumed when the reply is ready. */
bool dispatch_deferred(struct server_request *request);
/* Resumes the requests that the thread pools have handled, or makes them waiters. */
void dispatch_collect(struct server *server);

#endif
