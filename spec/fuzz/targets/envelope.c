/* The broker adapter's messages, and the packed options that every shared store keeps. The input is tried as a message,
 * as a dead letter, and as the JSON entry of a job that is then encoded. */
#include "store/broker/envelope.h"
#include "../fuzz.h"
#include "../jobs.h"

/* The delivery's job is NULL if the message is refused. `queue` is NULL for a dead letter. */
static struct delivery open_message(struct broker *broker, struct slice bytes, const struct broker_queue *queue) {
    struct delivery delivery = {0};
    moonq_error error;
    moonq_store_delivery received = {queue ? queue->queue->name : MOONQ_DEAD_LETTERS, bytes.data, bytes.size};
    moonq_code code = envelope_decode(broker, &received, queue, &delivery, &error);
    if (code) {
        EXPECT(code == MOONQ_INVALID && !delivery.job);
        fuzz_expect_message(error.message);
    } else {
        fuzz_expect_sound_job(delivery.job);
    }
    return delivery;
}

static struct delivery open_outgoing(struct broker *broker, const struct outgoing *outgoing,
                                     const struct broker_queue *queue) {
    struct slice bytes = {outgoing->message.data, outgoing->message.size};
    struct delivery delivery = open_message(broker, bytes, queue);
    EXPECT_OF(bytes, delivery.job && !delivery.corrupt_field);
    return delivery;
}

static void expect_round_trip(struct broker *broker, struct delivery delivery, const struct broker_queue *queue) {
    struct outgoing *outgoing = envelope_encode_waiting(delivery.job, delivery.crash_count);
    EXPECT(outgoing);
    if (outgoing->message.failure && *outgoing->message.failure) {
        fuzz_expect_message(outgoing->message.failure);
    }
    struct delivery again = open_outgoing(broker, outgoing, queue);
    EXPECT(again.crash_count == delivery.crash_count);
    fuzz_expect_same_job(delivery.job, again.job);
    fuzz_expect_same_history(delivery.job, again.job);
    job_release(again.job);
    if (envelope_shorten(outgoing, &broker->arena)) {
        again = open_outgoing(broker, outgoing, queue);
        fuzz_expect_same_job(delivery.job, again.job);
        job_release(again.job);
    }
    outgoing_free(outgoing);
}

static void try_delivery(struct broker *broker, struct delivery delivery, const struct broker_queue *queue) {
    if (delivery.job) {
        expect_round_trip(broker, delivery, queue);
    }
    job_release(delivery.job);
}

FUZZ_TARGET(envelope) {
    struct fuzz_world world;
    fuzz_world_open(&world);
    struct broker broker = {.io.setup = {world.settings, &world.catalog, &world.clock}};
    struct broker_queue queue = {.queue = &world.catalog.queues[0]};
    EXPECT(msgpack_zone_init(&broker.arena, MSGPACK_ZONE_CHUNK_SIZE));
    try_delivery(&broker, open_message(&broker, input, &queue), &queue);
    try_delivery(&broker, open_message(&broker, input, NULL), NULL);
    try_delivery(&broker, (struct delivery){.job = fuzz_job_from_entry(&world, input)}, &queue);
    msgpack_zone_destroy(&broker.arena);
    fuzz_world_close(&world);
}
