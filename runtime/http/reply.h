/* Writing a reply's body, and sending it with its status and headers. */
#ifndef MOONQ_HTTP_REPLY_H
#define MOONQ_HTTP_REPLY_H

#include "http/request.h"

/* Given the `code` and `text` from a call of the API: appends the text on success, frees it, and returns `code`. */
moonq_code reply_write_and_free(struct server_request *request, moonq_code code, char *text);

/* Sets the request's error to say that it is not valid HTTP. */
moonq_code reply_refuse_malformed(struct server_request *request);

/* Queues the reply. Call it only within receive_request, which must return the result. */
enum MHD_Result reply_send(struct server_request *request);
/* Sends a reply where libmicrohttpd cannot: before or in the middle of a request, or without memory. Writes as much as
 * the socket takes at once. The caller must then end the connection. */
void reply_send_directly(struct server_request *request);
/* Sends the error of reply_refuse_malformed in that way. */
void reply_send_malformed(struct connection *connection);

#endif
