/* Decompresses untrusted bytes, up to a size limit. */
#ifndef MOONQ_NET_DECOMPRESS_H
#define MOONQ_NET_DECOMPRESS_H

#include "base/buffer.h"

/* COMPRESSION_GZIP also reads zlib's format. COMPRESSION_DEFLATE reads both, and a stream without a header.
 * COMPRESSION_BROTLI needs a build with libcurl, and COMPRESSION_LZ4, which reads frames, one with RocketMQ. */
enum compression { COMPRESSION_GZIP, COMPRESSION_DEFLATE, COMPRESSION_BROTLI, COMPRESSION_ZSTD, COMPRESSION_LZ4 };

enum decompression { DECOMPRESSION_OK, DECOMPRESSION_CORRUPT, DECOMPRESSION_TOO_LARGE, DECOMPRESSION_NO_MEMORY };

/* `output` must be empty, and the caller frees it in every case. Truncated input counts as corrupt. */
enum decompression decompress(enum compression format, struct slice input, size_t limit, struct buffer *output);

/* The names that decompress_body knows, for an Accept-Encoding header. */
#define ACCEPTED_ENCODINGS "deflate, gzip, br, zstd"

/* Decodes an HTTP body in place. `encodings` is a comma-separated list, in the order in which they were applied. An
 * unknown encoding counts as corrupt. After any failure the body is unchanged. */
enum decompression decompress_body(struct buffer *body, const char *encodings, size_t limit);

#endif
