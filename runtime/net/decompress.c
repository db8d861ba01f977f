#include "net/decompress.h"

#include "base/text.h"
#include "parts.h"

#define ZLIB_CONST
#include <limits.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

#if WITH_CURL
#include <brotli/decode.h>
#endif
#if WITH_ROCKETMQ
#include <lz4frame.h>
#endif

enum { CHUNK_SIZE = 16384, MOST_ENCODINGS = 5 };

/* zlib's window sizes also choose the format. */
enum { GZIP_OR_ZLIB = MAX_WBITS + 32, RAW_DEFLATE = -MAX_WBITS, CHECKSUM_SIZE = 4 };

/* Returns whether the input was whole and well formed. It stops once the output has passed the limit or failed. */
typedef bool (*decoder)(struct slice input, struct buffer *output, size_t limit);

static bool append_within(struct buffer *output, const void *bytes, size_t size, size_t limit) {
    buffer_append(output, bytes, size);
    return !output->failed && output->size <= limit;
}

/* Decodes one stream, and takes it off the front of `input`. */
static bool inflate_stream(struct slice *input, int format, struct buffer *output, size_t limit) {
    z_stream stream = {.next_in = (const Bytef *)input->data};
    int status = inflateInit2(&stream, format);
    for (bool is_within_limit = true; status == Z_OK && is_within_limit;) {
        Bytef chunk[CHUNK_SIZE];
        size_t left = input->size - stream.total_in;
        stream.avail_in = left < UINT_MAX ? (uInt)left : UINT_MAX;
        stream.next_out = chunk;
        stream.avail_out = sizeof chunk;
        status = inflate(&stream, Z_NO_FLUSH);
        is_within_limit = append_within(output, chunk, sizeof chunk - stream.avail_out, limit);
    }
    *input = (struct slice){input->data + stream.total_in, input->size - stream.total_in};
    output->failed |= status == Z_MEM_ERROR;
    inflateEnd(&stream);
    return status == Z_STREAM_END;
}

/* A gzip file may have several members. Like gzip itself, this ignores other bytes after the last. */
static bool decode_gzip(struct slice input, struct buffer *output, size_t limit) {
    bool is_whole;
    do {
        is_whole = inflate_stream(&input, GZIP_OR_ZLIB, output, limit);
    } while (is_whole && input.size >= 2 && memcmp(input.data, "\x1f\x8b", 2) == 0);
    return is_whole;
}

/* Some servers leave out the zlib header that the standard asks for. */
static bool decode_deflate(struct slice input, struct buffer *output, size_t limit) {
    if (decode_gzip(input, output, limit)) {
        return true;
    }
    bool lacks_header = output->size == 0 && !output->failed;
    return lacks_header && inflate_stream(&input, RAW_DEFLATE, output, limit) && input.size <= CHECKSUM_SIZE;
}

#if WITH_CURL
static bool decode_brotli(struct slice input, struct buffer *output, size_t limit) {
    BrotliDecoderState *state = BrotliDecoderCreateInstance(NULL, NULL, NULL);
    if (!state) {
        output->failed = true;
        return false;
    }
    const uint8_t *next_input = (const uint8_t *)input.data;
    BrotliDecoderResult result = BROTLI_DECODER_RESULT_NEEDS_MORE_OUTPUT;
    for (bool is_within_limit = true; result == BROTLI_DECODER_RESULT_NEEDS_MORE_OUTPUT && is_within_limit;) {
        uint8_t chunk[CHUNK_SIZE];
        uint8_t *next_output = chunk;
        size_t capacity = sizeof chunk;
        result = BrotliDecoderDecompressStream(state, &input.size, &next_input, &capacity, &next_output, NULL);
        is_within_limit = append_within(output, chunk, sizeof chunk - capacity, limit);
    }
    BrotliDecoderErrorCode failure = BrotliDecoderGetErrorCode(state);
    output->failed |=
        failure <= BROTLI_DECODER_ERROR_ALLOC_CONTEXT_MODES && failure >= BROTLI_DECODER_ERROR_ALLOC_BLOCK_TYPE_TREES;
    BrotliDecoderDestroyInstance(state);
    return result == BROTLI_DECODER_RESULT_SUCCESS && input.size == 0;
}
#endif

#if WITH_ROCKETMQ
static bool decode_lz4(struct slice input, struct buffer *output, size_t limit) {
    LZ4F_dctx *context;
    if (LZ4F_isError(LZ4F_createDecompressionContext(&context, LZ4F_VERSION))) {
        output->failed = true;
        return false;
    }
    size_t status; /* 0 at the end of a frame */
    bool continues;
    do {
        char chunk[CHUNK_SIZE];
        size_t written = sizeof chunk;
        size_t taken = input.size;
        status = LZ4F_decompress(context, chunk, &written, input.data, &taken, NULL);
        input = (struct slice){input.data + taken, input.size - taken};
        bool has_more = input.size > 0 || (status != 0 && written == sizeof chunk);
        continues = !LZ4F_isError(status) && append_within(output, chunk, written, limit) && has_more;
    } while (continues);
    /* The library's error codes are not part of its stable interface. */
    output->failed |= strstr(LZ4F_getErrorName(status), "allocation_failed") != NULL;
    LZ4F_freeDecompressionContext(context);
    return status == 0;
}
#endif

static bool decode_zstd(struct slice input, struct buffer *output, size_t limit) {
    ZSTD_DCtx *context = ZSTD_createDCtx();
    if (!context) {
        output->failed = true;
        return false;
    }
    ZSTD_inBuffer source = {input.data, input.size};
    size_t status; /* 0 at the end of a frame */
    bool continues;
    do {
        char chunk[CHUNK_SIZE];
        ZSTD_outBuffer target = {chunk, sizeof chunk};
        status = ZSTD_decompressStream(context, &target, &source);
        bool has_more = source.pos < source.size || (status != 0 && target.pos == target.size);
        continues = !ZSTD_isError(status) && append_within(output, chunk, target.pos, limit) && has_more;
    } while (continues);
    output->failed |= ZSTD_getErrorCode(status) == ZSTD_error_memory_allocation;
    ZSTD_freeDCtx(context);
    return status == 0;
}

enum decompression decompress(enum compression format, struct slice input, size_t limit, struct buffer *output) {
    static const decoder DECODERS[] = {
        [COMPRESSION_GZIP] = decode_gzip,
        [COMPRESSION_DEFLATE] = decode_deflate,
        [COMPRESSION_ZSTD] = decode_zstd,
#if WITH_CURL
        [COMPRESSION_BROTLI] = decode_brotli,
#endif
#if WITH_ROCKETMQ
        [COMPRESSION_LZ4] = decode_lz4,
#endif
    };
    bool is_whole = input.size > 0 && DECODERS[format](input, output, limit);
    if (output->failed) {
        return DECOMPRESSION_NO_MEMORY;
    }
    if (output->size > limit) {
        return DECOMPRESSION_TOO_LARGE;
    }
    return is_whole ? DECOMPRESSION_OK : DECOMPRESSION_CORRUPT;
}

/* ---- HTTP's encodings ---- */

struct formats {
    enum compression items[MOST_ENCODINGS];
    size_t count;
};

/* Returns false if the encoding is unknown, or there are too many. */
static bool add_encoding(struct formats *formats, struct slice encoding) {
    static const struct {
        const char *name;
        enum compression format;
    } KNOWN[] = {{"gzip", COMPRESSION_GZIP},
                 {"x-gzip", COMPRESSION_GZIP},
                 {"deflate", COMPRESSION_DEFLATE},
                 {"br", COMPRESSION_BROTLI},
                 {"zstd", COMPRESSION_ZSTD}};
    for (size_t i = 0; i < sizeof KNOWN / sizeof *KNOWN; i++) {
        if (text_equals_ignoring_case(encoding, KNOWN[i].name) && formats->count < MOST_ENCODINGS) {
            formats->items[formats->count++] = KNOWN[i].format;
            return true;
        }
    }
    return text_equals_ignoring_case(encoding, "identity") || text_equals_ignoring_case(encoding, "none") ||
           text_equals_ignoring_case(encoding, "chunked");
}

static bool parse_encodings(const char *encodings, struct formats *formats) {
    static const char SEPARATORS[] = ", \t\r\n";
    while (*(encodings += strspn(encodings, SEPARATORS)) != '\0') {
        struct slice encoding = {encodings, strcspn(encodings, SEPARATORS)};
        if (!add_encoding(formats, encoding)) {
            return false;
        }
        encodings += encoding.size;
    }
    return true;
}

enum decompression decompress_body(struct buffer *body, const char *encodings, size_t limit) {
    struct formats formats = {0};
    if (!parse_encodings(encodings, &formats)) {
        return DECOMPRESSION_CORRUPT;
    }
    if (formats.count == 0) {
        return DECOMPRESSION_OK;
    }
    struct slice input = buffer_slice(body);
    struct buffer decoded = {0};
    enum decompression result = DECOMPRESSION_OK;
    while (result == DECOMPRESSION_OK && formats.count > 0) {
        struct buffer output = {0};
        result = decompress(formats.items[--formats.count], input, limit, &output);
        buffer_free(&decoded);
        decoded = output;
        input = buffer_slice(&decoded);
    }
    if (result == DECOMPRESSION_OK) {
        buffer_free(body);
        *body = decoded;
    } else {
        buffer_free(&decoded);
    }
    return result;
}
