/* What happens on a connection's socket outside of libmicrohttpd. The library allocates a large buffer for each
 * connection, so it is given the socket only at the first byte, and the server takes it back after the last reply. */
#ifndef MOONQ_HTTP_CONNECTION_EVENTS_H
#define MOONQ_HTTP_CONNECTION_EVENTS_H

#include "http/connections.h"

/* Handles events from the server's epoll set. May free this connection, but no other. */
void connection_handle_events(struct connection *connection, uint32_t events);
/* For MHD_OPTION_NOTIFY_CONNECTION. */
void connection_handle_notification(void *server, struct MHD_Connection *http, void **context,
                                    enum MHD_ConnectionNotificationCode change);

#endif
