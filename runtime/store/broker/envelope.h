/* Jobs to and from messages, in the format of docs/reference/rocketmq.md. */
#ifndef MOONQ_STORE_BROKER_ENVELOPE_H
#define MOONQ_STORE_BROKER_ENVELOPE_H

#include "store/broker/state.h"

/* A message that is to be put. */
struct outgoing {
    moonq_store_message message;
    char job_id[MOONQ_ID_SIZE];
    struct buffer bytes;
    struct buffer failure;
    bool is_shortened;
};

/* Encodes the job as it will be in `next_state`. A failed job becomes a dead letter, with its result as the reason.
 * This and the next two give NULL without memory. */
struct outgoing *envelope_encode(const moonq_job *job, struct next_state next_state, uint32_t crash_count,
                                 const struct job_result *result);
/* Encodes the job as it is now. */
struct outgoing *envelope_encode_waiting(const moonq_job *job, uint32_t crash_count);
/* Makes a dead letter of any bytes. */
struct outgoing *envelope_dead_letter(struct slice bytes, struct slice reason);
/* Cuts most of the error out of a message that the broker has refused. Returns whether it is worth putting again. */
bool envelope_shorten(struct outgoing *outgoing, msgpack_zone *arena);
/* Accepts NULL. */
void outgoing_free(struct outgoing *outgoing);
/* Sets the delivery's `job`, `corrupt_field` and `crash_count`. MOONQ_INVALID says why the message is not a job.
 * `queue` is NULL for a dead letter, whose job is then in the queue that the message names. */
moonq_code envelope_decode(struct broker *broker, const moonq_store_delivery *received,
                           const struct broker_queue *queue, struct delivery *delivery, moonq_error *error);

/* ---- compression.c ---- */

/* Whether the bytes begin as gzip, zlib, an LZ4 frame or zstd do. Neither JSON nor a MessagePack map does. */
bool body_is_compressed(struct slice body);
/* MOONQ_INVALID says that the compressed body is corrupt, or holds more than `limit` bytes. */
moonq_code body_decompress(struct slice body, size_t limit, struct buffer *plain, moonq_error *error);

#endif
