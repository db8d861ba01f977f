/* The courier's messages, and the packed options that every shared store keeps. The input is tried as a message, as a
 * dead letter, and as the JSON entry of a job that is then sealed. */
#include "../fuzz.h"
#include "../jobs.h"
#include "store/broker/state.h"

/* Its job is NULL if the message is refused. `lane` is NULL for a dead letter. */
static struct letter open_message(struct broker *broker, struct slice bytes, const struct lane *lane) {
    struct letter letter = {0};
    moonq_error error;
    moonq_store_delivery delivery = {lane ? lane->queue->name : MOONQ_DEAD_LETTERS, bytes.data, bytes.size};
    moonq_code code = envelope_open(broker, &delivery, lane, &letter, &error);
    if (code) {
        EXPECT(code == MOONQ_INVALID && !letter.job);
        fuzz_expect_message(error.message);
    } else {
        fuzz_expect_sound_job(letter.job);
    }
    return letter;
}

static struct letter open_outgoing(struct broker *broker, const struct outgoing *outgoing, const struct lane *lane) {
    struct slice bytes = {outgoing->message.data, outgoing->message.size};
    struct letter letter = open_message(broker, bytes, lane);
    EXPECT_OF(bytes, letter.job && !letter.corrupt_field);
    return letter;
}

static void expect_round_trip(struct broker *broker, struct letter letter, const struct lane *lane) {
    struct outgoing *outgoing = envelope_seal_waiting(letter.job, letter.crash_count);
    EXPECT(outgoing);
    if (outgoing->message.failure && *outgoing->message.failure) {
        fuzz_expect_message(outgoing->message.failure);
    }
    struct letter again = open_outgoing(broker, outgoing, lane);
    EXPECT(again.crash_count == letter.crash_count);
    fuzz_expect_same_job(letter.job, again.job);
    fuzz_expect_same_history(letter.job, again.job);
    job_release(again.job);
    if (envelope_shorten(outgoing, &broker->arena)) {
        again = open_outgoing(broker, outgoing, lane);
        fuzz_expect_same_job(letter.job, again.job);
        job_release(again.job);
    }
    outgoing_free(outgoing);
}

static void try_letter(struct broker *broker, struct letter letter, const struct lane *lane) {
    if (letter.job) {
        expect_round_trip(broker, letter, lane);
    }
    job_release(letter.job);
}

FUZZ_TARGET(envelope) {
    struct fuzz_world world;
    fuzz_world_open(&world);
    struct broker broker = {.io.setup = {world.settings, &world.catalog, &world.clock}};
    struct lane lane = {.queue = &world.catalog.queues[0]};
    EXPECT(msgpack_zone_init(&broker.arena, MSGPACK_ZONE_CHUNK_SIZE));
    try_letter(&broker, open_message(&broker, input, &lane), &lane);
    try_letter(&broker, open_message(&broker, input, NULL), NULL);
    try_letter(&broker, (struct letter){.job = fuzz_job_from_entry(&world, input)}, &lane);
    msgpack_zone_destroy(&broker.arena);
    fuzz_world_close(&world);
}
