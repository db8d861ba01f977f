/* Messages over a stream socket between a worker and its child. Both run on one machine, so numbers keep its byte
 * order. A message is a type and a sequence of fields, each a number or a byte string. The reader validates everything
 * that it receives. */
#ifndef MOONQ_EXEC_PROCESS_CHANNEL_H
#define MOONQ_EXEC_PROCESS_CHANNEL_H

#include "base/buffer.h"

struct channel {
    int descriptor;
    size_t limit; /* the largest size of an incoming message */
    /* May be NULL. Called whenever a transfer is blocked or incomplete; false ends it with CHANNEL_CLOSED. */
    bool (*keep_waiting)(struct channel *channel, bool timed_out);
    struct buffer outgoing;
    struct buffer incoming;
    size_t consumed;      /* of `incoming` */
    bool was_left_unread; /* the peer closed the socket without reading all that it was sent */
};

enum channel_status { CHANNEL_OK, CHANNEL_CLOSED, CHANNEL_MALFORMED, CHANNEL_NO_MEMORY };

/* A received message, whose fields are read in order. Its bytes are valid until the next message is received. */
struct message {
    uint32_t type;
    struct slice rest;
    bool malformed; /* a field was missing or out of range, and read as zero or as empty */
};

void channel_begin(struct channel *channel, uint32_t type);
void channel_put_number(struct channel *channel, int64_t number);
/* A slice without data arrives without data, and so differs from an empty one. */
void channel_put_bytes(struct channel *channel, struct slice bytes);
void channel_put_text(struct channel *channel, const char *text);
/* The code, and the message of a failure. */
void channel_put_status(struct channel *channel, moonq_code code, const moonq_error *error);
enum channel_status channel_send(struct channel *channel);

enum channel_status channel_receive(struct channel *channel, struct message *message);
/* Whether bytes have been received beyond the last message. */
bool channel_has_backlog(const struct channel *channel);
/* Frees a large receive buffer, so that it is not kept while a task runs or the child is idle. The last message becomes
 * invalid. */
void channel_shrink(struct channel *channel);
void channel_close(struct channel *channel);

int64_t message_number(struct message *message);
int64_t message_number_within(struct message *message, int64_t least, int64_t most);
/* The bytes are followed by a NUL. */
struct slice message_bytes(struct message *message);
/* Never NULL. */
const char *message_text(struct message *message);
moonq_code message_status(struct message *message, moonq_error *error);

static inline bool message_has_more(const struct message *message) {
    return message->rest.size > 0 && !message->malformed;
}

#endif
