/* Calls a moonq server's API, and turns its error responses back into the library's errors. */
#ifndef MOONQ_CLI_CLIENT_REMOTE_H
#define MOONQ_CLI_CLIENT_REMOTE_H

#include "base/buffer.h"

struct remote {
    struct connection *connection;
    bool has_token;
    char *info; /* the answer to /v1/info */
};

/* Makes sure that moonq answers there, and takes the token from the environment. Close it even after a failure. */
moonq_code remote_open(struct remote *remote, const char *url, moonq_error *error);
void remote_close(struct remote *remote);

/* Sends a POST, or without a body a GET. `*reply` goes to free(). After a failure it is the error response, or NULL.
 * Blocks. */
moonq_code remote_call(struct remote *remote, const char *target, const char *body, char **reply, moonq_error *error);
/* The same for a target in a buffer, which this frees. */
moonq_code remote_call_and_free(struct remote *remote, struct buffer *target, const char *body, char **reply,
                                moonq_error *error);
/* The same for /v1/COLLECTION/SUBJECT, and with an action a POST to /v1/COLLECTION/SUBJECT/ACTION. */
moonq_code remote_call_about(struct remote *remote, const char *collection, const char *subject, const char *action,
                             char **reply, moonq_error *error);

/* Percent-encodes a user's text as a part of a path or a query. */
void remote_append_encoded(struct buffer *target, const char *text);

bool remote_supports(const struct remote *remote, const char *feature);

#endif
