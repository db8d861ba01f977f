/* Bodies that their producer has compressed. RocketMQ's clients use four formats, and its proxy calls them all GZIP, so
 * the first bytes decide. The libraries come with the RocketMQ store. */
#include "net/decompress.h"
#include "parts.h"
#include "store/broker/envelope.h"

static bool begins_with(struct slice body, const char *magic) {
    return body.size >= strlen(magic) && memcmp(body.data, magic, strlen(magic)) == 0;
}

static bool is_lz4(struct slice body) {
    return begins_with(body, "\x04\x22\x4d\x18");
}

static bool is_zstd(struct slice body) {
    return begins_with(body, "\x28\xb5\x2f\xfd");
}

/* A zlib header names the method 8 and a window of up to 32 KiB, and is a multiple of 31. */
static bool is_gzip_or_zlib(struct slice body) {
    const unsigned char *bytes = (const unsigned char *)body.data;
    return begins_with(body, "\x1f\x8b") ||
           (body.size >= 2 && (bytes[0] & 0x8f) == 8 && (bytes[0] << 8 | bytes[1]) % 31 == 0);
}

bool body_is_compressed(struct slice body) {
    return is_gzip_or_zlib(body) || is_lz4(body) || is_zstd(body);
}

#if WITH_ROCKETMQ

moonq_code body_decompress(struct slice body, size_t limit, struct buffer *plain, moonq_error *error) {
    enum compression format = is_lz4(body) ? COMPRESSION_LZ4 : is_zstd(body) ? COMPRESSION_ZSTD : COMPRESSION_GZIP;
    switch (decompress(format, body, limit, plain)) {
    case DECOMPRESSION_OK:
        return MOONQ_OK;
    case DECOMPRESSION_TOO_LARGE:
        return error_set(error, MOONQ_INVALID, "it expands to more than %zu bytes, too many for limits.payload", limit);
    case DECOMPRESSION_NO_MEMORY:
        return error_no_memory(error);
    default:
        return error_set(error, MOONQ_INVALID, "it is compressed, and damaged or cut short");
    }
}

#else

moonq_code body_decompress(struct slice body, size_t limit, struct buffer *plain, moonq_error *error) {
    (void)body;
    (void)limit;
    (void)plain;
    return error_set(error, MOONQ_INVALID, "it is compressed, which needs a moonq that is built with RocketMQ");
}

#endif
