/* A gRPC client on nghttp2, with any number of concurrent calls on one connection. Nothing blocks: the caller runs
 * grpc_channel_send, loop_turn and grpc_channel_receive, in that order. */
#ifndef MOONQ_NET_GRPC_H
#define MOONQ_NET_GRPC_H

#include "base/buffer.h"
#include "net/conn.h"

#include <sys/queue.h>

enum grpc_status {
    GRPC_OK,
    GRPC_DEADLINE_EXCEEDED = 4,
    GRPC_PERMISSION_DENIED = 7,
    GRPC_RESOURCE_EXHAUSTED = 8,
    GRPC_UNIMPLEMENTED = 12,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16
};

struct grpc_channel;

struct grpc_header {
    const char *name;
    const char *value;
};

/* The caller provides a zeroed call, which must not move while it is in flight. */
struct grpc_call {
    struct buffer request; /* one message, from grpc_reserve_request */
    bool stays_open;       /* the request stream is not closed after that message */
    /* These two are monotonic OS time, and may be changed while the call is in flight. */
    int64_t expected_ns; /* if the server stays silent after this time, the channel probes it */
    int64_t deadline_ns; /* the call fails then; extended while a large transfer continues past `expected_ns` */

    bool is_over;
    int status;
    char reason[240];

    /* Private to grpc.c. */
    struct grpc_channel *channel;
    LIST_ENTRY(grpc_call) link;
    int32_t stream;
    size_t sent;
    struct buffer replies;
    size_t taken;
};

/* Returns NULL if out of memory. The channel fails if an answer is due and the server sends nothing for `timeout_ns`.
 */
struct grpc_channel *grpc_channel_connect(struct loop *loop, const struct address *address, struct tls *tls,
                                          int64_t timeout_ns);
/* Ends the calls that are in flight. Accepts NULL. */
void grpc_channel_free(struct grpc_channel *channel);
bool grpc_channel_is_open(const struct grpc_channel *channel);
/* NULL until the channel has failed, which is permanent and ends its calls as GRPC_UNAVAILABLE. */
const moonq_error *grpc_channel_failure(const struct grpc_channel *channel);

/* Returns the time by which grpc_channel_receive must be called. */
int64_t grpc_channel_send(struct grpc_channel *channel);
void grpc_channel_receive(struct grpc_channel *channel);

/* Returns space for the request's bytes, or NULL if out of memory. */
void *grpc_reserve_request(struct grpc_call *call, size_t size);
/* The channel must be open. The headers are copied, and end with one that has no name. */
void grpc_start(struct grpc_channel *channel, struct grpc_call *call, const char *path,
                const struct grpc_header *headers);
/* Takes the next complete message, which is valid until the channel next receives. */
bool grpc_take_reply(struct grpc_call *call, struct slice *reply);
/* Cancels the call if it is in flight, and zeroes it. */
void grpc_close(struct grpc_call *call);

#endif
