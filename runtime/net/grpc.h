/* gRPC calls over one link, any number at once. Nothing blocks: the caller turns the loop, and has the channel send
 * before that and receive after it. */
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
    GRPC_INTERNAL = 13,
    GRPC_UNAVAILABLE = 14,
    GRPC_UNAUTHENTICATED = 16
};

struct grpc_channel;

struct grpc_header {
    const char *name;
    const char *value;
};

/* The caller provides a zeroed one, which must not move while it is under way. */
struct grpc_call {
    struct buffer request; /* one message, from grpc_reserve_request */
    bool stays_open;       /* it does not tell the server that no more will come */
    /* These two are real steady time, and may be moved while it is under way. */
    int64_t expected_ns; /* if the server is silent from then on, the channel asks it for a sign of life */
    int64_t deadline_ns; /* the call then ends. Time after `expected_ns` counts from the last large transfer. */

    bool is_over;
    int status;
    char reason[240];

    /* The channel's own. */
    struct grpc_channel *channel;
    LIST_ENTRY(grpc_call) link;
    int32_t stream;
    size_t sent;
    struct buffer replies;
    size_t taken;
};

/* NULL without memory. It breaks once the server has owed an answer, and sent nothing, for `patience_ns`. */
struct grpc_channel *grpc_channel_connect(struct loop *loop, const struct address *address, const struct tls *tls,
                                          int64_t patience_ns);
/* Ends the calls that are under way. Accepts NULL. */
void grpc_channel_free(struct grpc_channel *channel);
bool grpc_channel_is_open(const struct grpc_channel *channel);
/* NULL until it has broken, which is for good and ends its calls as GRPC_UNAVAILABLE. */
const moonq_error *grpc_channel_failure(const struct grpc_channel *channel);

/* Returns the time by which it must next receive. */
int64_t grpc_channel_send(struct grpc_channel *channel);
void grpc_channel_receive(struct grpc_channel *channel);

/* Room for the request's bytes, or NULL without memory. */
void *grpc_reserve_request(struct grpc_call *call, size_t size);
/* The channel must be open. The headers are copied, and end with one that has no name. */
void grpc_start(struct grpc_channel *channel, struct grpc_call *call, const char *path,
                const struct grpc_header *headers);
/* The next whole message that has come. It lasts until the channel next receives. */
bool grpc_take_reply(struct grpc_call *call, struct slice *reply);
/* Cancels it if need be, and leaves it zeroed. */
void grpc_close(struct grpc_call *call);

#endif
