/* libmicrohttpd's callbacks for a request. Access is checked at the headers, so the body of a refused request is never
 * read. */
#ifndef MOONQ_HTTP_RECEIVE_H
#define MOONQ_HTTP_RECEIVE_H

#include <microhttpd.h>

/* For MHD_OPTION_URI_LOG_CALLBACK: creates the request. */
void *receive_target(void *server, const char *target, struct MHD_Connection *http);
/* The access handler: called for the headers, for each part of the body, and at the end of the body. */
enum MHD_Result receive_request(void *server, struct MHD_Connection *http, const char *path, const char *method,
                                const char *version, const char *data, size_t *size, void **context);
/* For MHD_OPTION_NOTIFY_COMPLETED: frees the request. */
void receive_completion(void *server, struct MHD_Connection *http, void **context,
                        enum MHD_RequestTerminationCode reason);

#endif
