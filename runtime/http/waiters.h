/* Enqueues with ?wait, whose job is stored and which wait for it to finish. A waiter holds no thread: its future
 * signals the server's wakeup. */
#ifndef MOONQ_HTTP_WAITERS_H
#define MOONQ_HTTP_WAITERS_H

#include "http/request.h"

/* Makes the request a waiter if it has a future and may wait. Otherwise returns false, and the reply is ready. */
bool waiters_add(struct server_request *request);
/* Answers the waiters whose job has finished or whose time has run out, or all of them. */
void waiters_release(struct server *server, bool all);
/* Answers the request at once if it is a waiter. */
void waiters_handle_hang_up(struct server_request *request);

#endif
