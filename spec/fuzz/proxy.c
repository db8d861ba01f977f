#include "proxy.h"

#include "fuzz.h"
#include "os/platform.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum step {
    STEP_MESSAGE,  /* a gRPC message, which is framed for it */
    STEP_DATA,     /* any part of the stream of gRPC frames */
    STEP_TRAILERS, /* "STATUS REASON". This and the rest end the answer. */
    STEP_WELCOME,  /* accepts a consumer's settings, and leaves that call open */
    STEP_RESET,
    STEP_RAW, /* bytes in place of HTTP/2, after which it hangs up */
    STEP_COUNT
};

enum frame_type { FRAME_DATA, FRAME_HEADERS, FRAME_RESET = 3, FRAME_SETTINGS };
enum { END_STREAM = 1, END_HEADERS = 4, PREFACE_SIZE = 24, HEAD_SIZE = 9, LONGEST_VALUE = 126 };

/* One call's, as it is being written. */
struct answer {
    struct fuzz_proxy *proxy;
    struct buffer frames;
    uint32_t stream; /* in network order */
    bool may_stay_open;
};

static void add_frame(struct answer *answer, enum frame_type type, uint8_t flags, struct slice content) {
    const uint8_t head[] = {0, (uint8_t)(content.size >> 8), (uint8_t)content.size, (uint8_t)type, flags};
    buffer_append(&answer->frames, head, sizeof head);
    buffer_append(&answer->frames, &answer->stream, sizeof answer->stream);
    buffer_append(&answer->frames, content.data, content.size);
    if (type == FRAME_DATA) {
        buffer_append(&answer->proxy->sent, content.data, content.size);
    }
}

static void add_message(struct answer *answer, struct slice message) {
    add_frame(answer, FRAME_DATA, 0, (struct slice){(char[]){0, 0, 0, 0, (char)message.size}, 5});
    add_frame(answer, FRAME_DATA, 0, message);
}

/* As a literal of HPACK. */
static void append_field(struct buffer *block, const char *name, struct slice value) {
    size_t size = value.size < LONGEST_VALUE ? value.size : LONGEST_VALUE;
    buffer_format(block, "%c%c%s%c", 0, (int)strlen(name), name, (int)size);
    buffer_append(block, value.data, size);
}

static void add_trailers(struct answer *answer, struct slice text) {
    struct buffer block = {0};
    struct slice status = fuzz_take_until(&text, ' ');
    if (status.size > 0) {
        append_field(&block, "grpc-status", status);
    }
    append_field(&block, "grpc-message", text);
    add_frame(answer, FRAME_HEADERS, END_STREAM | END_HEADERS, buffer_slice(&block));
    buffer_free(&block);
}

/* Returns the step that has ended it. A client would wait out its timeout for a call that stays open without a reply.
 */
static enum step write_answer(struct answer *answer) {
    static const char STATUS_200[] = "\x88";
    static const char WELCOME[] = "\x0a\x04\x08\xa0\x9c\x01";
    enum step step;
    add_frame(answer, FRAME_HEADERS, END_HEADERS, slice_of(STATUS_200));
    do {
        step = answer->proxy->script.size > 0 ? fuzz_take_byte(&answer->proxy->script) % STEP_COUNT : STEP_RAW;
        struct slice bytes = fuzz_take_counted(&answer->proxy->script);
        if (step == STEP_MESSAGE) {
            add_message(answer, bytes);
        } else if (step == STEP_DATA) {
            add_frame(answer, FRAME_DATA, 0, bytes);
            answer->may_stay_open = false;
        } else if (step == STEP_WELCOME && answer->may_stay_open) {
            add_message(answer, slice_of(WELCOME));
        } else if (step == STEP_RESET) {
            add_frame(answer, FRAME_RESET, 0, (struct slice){(char[]){0, 0, 0, (char)fuzz_take_byte(&bytes)}, 4});
        } else if (step == STEP_RAW) {
            buffer_append(&answer->frames, bytes.data, bytes.size);
            answer->proxy->has_sent_raw_bytes |= bytes.size > 0;
        } else {
            add_trailers(answer, bytes);
        }
    } while (step < STEP_TRAILERS);
    return step;
}

/* Frees the frames. */
static bool send_frames(int connection, struct buffer *frames) {
    bool is_sent = send(connection, frames->data, frames->size, MSG_NOSIGNAL) == (ssize_t)frames->size;
    buffer_free(frames);
    return is_sent;
}

static bool receive(int connection, uint8_t *bytes, size_t size) {
    return size == 0 || recv(connection, bytes, size, MSG_WAITALL) == (ssize_t)size;
}

/* Each request is small enough for one DATA frame. */
static void serve_connection(struct fuzz_proxy *proxy, int connection) {
    uint8_t head[HEAD_SIZE];
    uint8_t content[UINT16_MAX];
    struct answer answer = {proxy};
    add_frame(&answer, FRAME_SETTINGS, 0, slice_of(""));
    bool goes_on = send_frames(connection, &answer.frames) && receive(connection, content, PREFACE_SIZE);
    while (goes_on && receive(connection, head, HEAD_SIZE) &&
           receive(connection, content, (size_t)head[1] << 8 | head[2])) {
        if (head[3] == FRAME_DATA) {
            memcpy(&answer.stream, head + 5, sizeof answer.stream);
            answer.may_stay_open = !(head[4] & END_STREAM);
            goes_on = write_answer(&answer) != STEP_RAW;
            goes_on &= send_frames(connection, &answer.frames);
        }
    }
}

static void *serve(void *argument) {
    struct fuzz_proxy *proxy = argument;
    for (int connection; (connection = accept(proxy->listener, NULL, NULL)) >= 0;) {
        serve_connection(proxy, connection);
        close(connection);
    }
    return NULL;
}

void fuzz_proxy_start(struct fuzz_proxy *proxy, struct slice script) {
    *proxy = (struct fuzz_proxy){{AF_UNIX}, socket(AF_UNIX, SOCK_STREAM, 0), .script = script};
    char *path = proxy->address.sun_path;
    EXPECT(proxy->listener >= 0 && getenv("SCRATCH"));
    int length = snprintf(path, sizeof proxy->address.sun_path, "%s/proxy", getenv("SCRATCH"));
    EXPECT((size_t)length < sizeof proxy->address.sun_path);
    EXPECT(bind(proxy->listener, (struct sockaddr *)&proxy->address, sizeof proxy->address) == 0);
    EXPECT(listen(proxy->listener, SOMAXCONN) == 0);
    EXPECT(platform_start_masked_thread(&proxy->thread, serve, proxy) == 0);
}

void fuzz_proxy_stop(struct fuzz_proxy *proxy) {
    shutdown(proxy->listener, SHUT_RDWR);
    pthread_join(proxy->thread, NULL);
    close(proxy->listener);
    unlink(proxy->address.sun_path);
}
