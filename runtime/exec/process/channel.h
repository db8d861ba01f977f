/* Messages over a stream socket between a worker and its child. Both run on one machine, so numbers keep its byte
 * order. A message is a type and a row of fields, each a number or some bytes. Reading trusts nothing that came. */
#ifndef MOONQ_EXEC_PROCESS_CHANNEL_H
#define MOONQ_EXEC_PROCESS_CHANNEL_H

#include "base/buffer.h"

struct channel {
    int descriptor;
    size_t limit; /* of a message that comes in */
    /* NULL, or asked whenever a transfer is held up or unfinished. `is_silent` means that the socket timed out. */
    bool (*keeps_waiting)(struct channel *channel, bool is_silent);
    struct buffer outgoing;
    struct buffer incoming;
    size_t consumed;      /* of `incoming` */
    bool was_left_unread; /* the other end has gone without reading all that it was sent */
};

enum passage { PASSAGE_OK, PASSAGE_CLOSED, PASSAGE_GARBLED, PASSAGE_NO_MEMORY };

/* Its bytes are valid until the next message is received. */
struct message {
    uint32_t type;
    struct slice rest;
    bool garbled; /* a field was missing or out of range, and read as zero or as empty */
};

void channel_begin(struct channel *channel, uint32_t type);
void channel_put_number(struct channel *channel, int64_t number);
/* Bytes without data arrive as such. */
void channel_put_bytes(struct channel *channel, struct slice bytes);
void channel_put_text(struct channel *channel, const char *text);
/* The code, and the message of a failure. */
void channel_put_status(struct channel *channel, moonq_code code, const moonq_error *error);
enum passage channel_send(struct channel *channel);

enum passage channel_receive(struct channel *channel, struct message *message);
/* Whether bytes have come beyond the last message. */
bool channel_has_backlog(const struct channel *channel);
/* Ends the last message's life early, so that a large one is not held while a task runs or nothing does. */
void channel_shrink(struct channel *channel);
void channel_close(struct channel *channel);

int64_t message_number(struct message *message);
int64_t message_number_within(struct message *message, int64_t least, int64_t most);
/* They are terminated. */
struct slice message_bytes(struct message *message);
/* Never NULL. */
const char *message_text(struct message *message);
moonq_code message_status(struct message *message, moonq_error *error);

static inline bool message_has_more(const struct message *message) {
    return message->rest.size > 0 && !message->garbled;
}

#endif
