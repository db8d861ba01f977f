#include "exec/process/channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MARK = 0x4d51c301, NO_DATA = -1, SMALLEST_READ = 4096, LARGEST_KEPT = 256 * 1024 };

struct header {
    uint32_t mark;
    uint32_t type;
    uint64_t size;
};

void channel_begin(struct channel *channel, uint32_t type) {
    buffer_clear(&channel->outgoing);
    buffer_append(&channel->outgoing, &(struct header){MARK, type}, sizeof(struct header));
}

void channel_put_number(struct channel *channel, int64_t number) {
    buffer_append(&channel->outgoing, &number, sizeof number);
}

void channel_put_bytes(struct channel *channel, struct slice bytes) {
    channel_put_number(channel, bytes.data ? (int64_t)bytes.size : NO_DATA);
    if (bytes.data) {
        buffer_append(&channel->outgoing, bytes.data, bytes.size);
        buffer_append_byte(&channel->outgoing, '\0');
    }
}

void channel_put_text(struct channel *channel, const char *text) {
    channel_put_bytes(channel, slice_of(text));
}

void channel_put_status(struct channel *channel, moonq_code code, const moonq_error *error) {
    channel_put_number(channel, code);
    if (code) {
        channel_put_text(channel, error->message);
    }
}

/* `transferred` is what send or recv gave. */
static bool may_go_on(struct channel *channel, ssize_t transferred) {
    bool is_silent = transferred < 0 && errno == EAGAIN;
    if (transferred == 0 || (transferred < 0 && !is_silent && errno != EINTR)) {
        channel->was_left_unread = transferred < 0 && errno == ECONNRESET;
        return false;
    }
    return !channel->keeps_waiting || channel->keeps_waiting(channel, is_silent);
}

enum passage channel_send(struct channel *channel) {
    struct buffer *outgoing = &channel->outgoing;
    enum passage passage = outgoing->failed ? PASSAGE_NO_MEMORY : PASSAGE_OK;
    if (passage == PASSAGE_OK) {
        ((struct header *)outgoing->data)->size = outgoing->size - sizeof(struct header);
    }
    for (size_t offset = 0; passage == PASSAGE_OK && offset < outgoing->size;) {
        ssize_t sent = send(channel->descriptor, outgoing->data + offset, outgoing->size - offset, MSG_NOSIGNAL);
        offset += sent > 0 ? (size_t)sent : 0;
        if (offset < outgoing->size && !may_go_on(channel, sent)) {
            passage = PASSAGE_CLOSED;
        }
    }
    if (outgoing->capacity > LARGEST_KEPT) {
        buffer_free(outgoing);
    }
    return passage;
}

bool channel_has_backlog(const struct channel *channel) {
    return channel->incoming.size > channel->consumed;
}

void channel_shrink(struct channel *channel) {
    if (channel->incoming.capacity > LARGEST_KEPT && !channel_has_backlog(channel)) {
        buffer_free(&channel->incoming);
        channel->consumed = 0;
    }
}

/* The buffer grows with what arrives rather than with what a header promises. */
static enum passage await_bytes(struct channel *channel, size_t wanted) {
    struct buffer *incoming = &channel->incoming;
    if (channel->consumed > 0 && incoming->size - channel->consumed < wanted) {
        incoming->size -= channel->consumed;
        memmove(incoming->data, incoming->data + channel->consumed, incoming->size);
        channel->consumed = 0;
    }
    while (incoming->size - channel->consumed < wanted) {
        if (!buffer_reserve(incoming, SMALLEST_READ)) {
            return PASSAGE_NO_MEMORY;
        }
        size_t room = incoming->capacity - incoming->size - 1;
        ssize_t received = recv(channel->descriptor, incoming->data + incoming->size, room, 0);
        incoming->size += received > 0 ? (size_t)received : 0;
        if (incoming->size < wanted && !may_go_on(channel, received)) {
            return PASSAGE_CLOSED;
        }
    }
    return PASSAGE_OK;
}

enum passage channel_receive(struct channel *channel, struct message *message) {
    struct header header;
    channel_shrink(channel);
    enum passage passage = await_bytes(channel, sizeof header);
    if (passage != PASSAGE_OK) {
        return passage;
    }
    memcpy(&header, channel->incoming.data + channel->consumed, sizeof header);
    if (header.mark != MARK || header.size > channel->limit) {
        return PASSAGE_GARBLED;
    }
    passage = await_bytes(channel, sizeof header + header.size);
    if (passage == PASSAGE_OK) {
        *message =
            (struct message){header.type, {channel->incoming.data + channel->consumed + sizeof header, header.size}};
        channel->consumed += sizeof header + header.size;
    }
    return passage;
}

void channel_close(struct channel *channel) {
    if (channel->descriptor >= 0) {
        close(channel->descriptor);
    }
    buffer_free(&channel->outgoing);
    buffer_free(&channel->incoming);
}

/* NULL if there are not that many. */
static const char *take(struct message *message, size_t size) {
    const char *taken = message->rest.data;
    message->garbled |= message->rest.size < size;
    if (message->garbled) {
        return NULL;
    }
    message->rest = (struct slice){taken + size, message->rest.size - size};
    return taken;
}

int64_t message_number(struct message *message) {
    int64_t number = 0;
    const char *bytes = take(message, sizeof number);
    if (bytes) {
        memcpy(&number, bytes, sizeof number);
    }
    return number;
}

int64_t message_number_within(struct message *message, int64_t least, int64_t most) {
    int64_t number = message_number(message);
    message->garbled |= number < least || number > most;
    return message->garbled ? 0 : number;
}

struct slice message_bytes(struct message *message) {
    int64_t size = message_number_within(message, NO_DATA, INT64_MAX - 1);
    const char *bytes = size == NO_DATA ? NULL : take(message, (size_t)size + 1);
    message->garbled |= bytes && bytes[size] != '\0';
    return bytes && !message->garbled ? (struct slice){bytes, (size_t)size} : slice_of(NULL);
}

const char *message_text(struct message *message) {
    const char *text = message_bytes(message).data;
    return text ? text : "";
}

moonq_code message_status(struct message *message, moonq_error *error) {
    moonq_code code = (moonq_code)message_number_within(message, MOONQ_OK, CODE_COUNT - 1);
    return code ? error_set(error, code, "%s", message_text(message)) : MOONQ_OK;
}
