#include "exec/process/channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAGIC = 0x4d51c301, NO_DATA = -1, SMALLEST_READ = 4096, LARGEST_KEPT = 256 * 1024 };

struct header {
    uint32_t magic;
    uint32_t type;
    uint64_t size;
};

void channel_begin(struct channel *channel, uint32_t type) {
    buffer_clear(&channel->outgoing);
    buffer_append(&channel->outgoing, &(struct header){MAGIC, type}, sizeof(struct header));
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

/* `transferred` is the result of send or recv. */
static bool should_continue(struct channel *channel, ssize_t transferred) {
    bool timed_out = transferred < 0 && errno == EAGAIN;
    if (transferred == 0 || (transferred < 0 && !timed_out && errno != EINTR)) {
        channel->was_left_unread = transferred < 0 && errno == ECONNRESET;
        return false;
    }
    return !channel->keep_waiting || channel->keep_waiting(channel, timed_out);
}

enum channel_status channel_send(struct channel *channel) {
    struct buffer *outgoing = &channel->outgoing;
    enum channel_status status = outgoing->failed ? CHANNEL_NO_MEMORY : CHANNEL_OK;
    if (status == CHANNEL_OK) {
        ((struct header *)outgoing->data)->size = outgoing->size - sizeof(struct header);
    }
    for (size_t offset = 0; status == CHANNEL_OK && offset < outgoing->size;) {
        ssize_t sent = send(channel->descriptor, outgoing->data + offset, outgoing->size - offset, MSG_NOSIGNAL);
        offset += sent > 0 ? (size_t)sent : 0;
        if (offset < outgoing->size && !should_continue(channel, sent)) {
            status = CHANNEL_CLOSED;
        }
    }
    if (outgoing->capacity > LARGEST_KEPT) {
        buffer_free(outgoing);
    }
    return status;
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

/* The buffer grows with the bytes that arrive, so a false size in a header allocates nothing. */
static enum channel_status await_bytes(struct channel *channel, size_t wanted) {
    struct buffer *incoming = &channel->incoming;
    if (channel->consumed > 0 && incoming->size - channel->consumed < wanted) {
        incoming->size -= channel->consumed;
        memmove(incoming->data, incoming->data + channel->consumed, incoming->size);
        channel->consumed = 0;
    }
    while (incoming->size - channel->consumed < wanted) {
        if (!buffer_reserve(incoming, SMALLEST_READ)) {
            return CHANNEL_NO_MEMORY;
        }
        size_t capacity = incoming->capacity - incoming->size - 1;
        ssize_t received = recv(channel->descriptor, incoming->data + incoming->size, capacity, 0);
        incoming->size += received > 0 ? (size_t)received : 0;
        if (incoming->size < wanted && !should_continue(channel, received)) {
            return CHANNEL_CLOSED;
        }
    }
    return CHANNEL_OK;
}

enum channel_status channel_receive(struct channel *channel, struct message *message) {
    struct header header;
    channel_shrink(channel);
    enum channel_status status = await_bytes(channel, sizeof header);
    if (status != CHANNEL_OK) {
        return status;
    }
    memcpy(&header, channel->incoming.data + channel->consumed, sizeof header);
    if (header.magic != MAGIC || header.size > channel->limit) {
        return CHANNEL_MALFORMED;
    }
    status = await_bytes(channel, sizeof header + header.size);
    if (status == CHANNEL_OK) {
        *message =
            (struct message){header.type, {channel->incoming.data + channel->consumed + sizeof header, header.size}};
        channel->consumed += sizeof header + header.size;
    }
    return status;
}

void channel_close(struct channel *channel) {
    if (channel->descriptor >= 0) {
        close(channel->descriptor);
    }
    buffer_free(&channel->outgoing);
    buffer_free(&channel->incoming);
}

/* Consumes `size` bytes. Returns NULL if fewer are left. */
static const char *take(struct message *message, size_t size) {
    const char *taken = message->rest.data;
    message->malformed |= message->rest.size < size;
    if (message->malformed) {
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
    message->malformed |= number < least || number > most;
    return message->malformed ? 0 : number;
}

struct slice message_bytes(struct message *message) {
    int64_t size = message_number_within(message, NO_DATA, INT64_MAX - 1);
    const char *bytes = size == NO_DATA ? NULL : take(message, (size_t)size + 1);
    message->malformed |= bytes && bytes[size] != '\0';
    return bytes && !message->malformed ? (struct slice){bytes, (size_t)size} : slice_of(NULL);
}

const char *message_text(struct message *message) {
    const char *text = message_bytes(message).data;
    return text ? text : "";
}

moonq_code message_status(struct message *message, moonq_error *error) {
    moonq_code code = (moonq_code)message_number_within(message, MOONQ_OK, CODE_COUNT - 1);
    return code ? error_set(error, code, "%s", message_text(message)) : MOONQ_OK;
}
