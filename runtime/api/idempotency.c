/* Idempotency keys, which make a request safe to repeat. The key is hashed into the job's id, under which the store
 * remembers it (store/store.h). A digest of the task and payload tells a repeat from other work under the same key. */
#include "api/api.h"
#include "core/hash.h"
#include "engine/env/admin.h"
#include "store/requests.h"

/* The Redis script holds a digest in a double, so a digest has only this many bits of hash. The bit above them is set,
 * because 0 means no digest. */
enum { DIGEST_BITS = 52 };

/* The stores hold ids that were made with this hash, so it must never change. */
static struct job_id id_from_key(const char *key) {
    static const uint64_t MULTIPLIERS[] = {UINT64_C(0x9E3779B97F4A7C15), UINT64_C(0xD6E8FEB86659FD93)};
    uint64_t halves[] = {1, 2};
    for (const char *next = key; *next; next++) {
        for (size_t i = 0; i < 2; i++) {
            halves[i] = (halves[i] + (unsigned char)*next) * MULTIPLIERS[i];
            halves[i] ^= halves[i] >> 29;
        }
    }
    return (struct job_id){halves[0], halves[1]};
}

/* The order of a payload's keys does not matter. */
static moonq_code make_digest(struct slice task, struct slice payload, int64_t *digest, moonq_error *error) {
    msgpack_zone arena;
    if (!msgpack_zone_init(&arena, MSGPACK_ZONE_CHUNK_SIZE)) {
        return error_no_memory(error);
    }
    msgpack_object tree;
    moonq_code code = value_unpack(payload, &arena, &tree, error);
    if (!code) {
        struct job_id hash = hash_pair(hash_bytes(task), hash_value(&tree));
        *digest = INT64_C(1) << DIGEST_BITS | (int64_t)(hash.origin >> (64 - DIGEST_BITS));
    }
    msgpack_zone_destroy(&arena);
    return code;
}

/* A job has no stored digest if it was given its id by hand, or was stored by 1.0. Its own task and payload are then
 * compared. If the request has a unique key, only the task is, because a duplicate may have replaced the payload. */
static moonq_code make_digest_of_job(const moonq_job *job, const moonq_request *request, int64_t *digest,
                                     moonq_error *error) {
    struct slice payload = request->unique.size > 0 ? buffer_slice(&request->payload) : job_payload(job);
    return make_digest(slice_of(job->task->name), payload, digest, error);
}

/* The store compares digests again as it takes the job, which decides a race between two requests. */
static moonq_code check_repeat(struct engine *engine, const moonq_request *request, struct job_id id, int64_t digest,
                               moonq_error *error) {
    const moonq_job *job = NULL;
    int64_t existing = 0;
    moonq_code code = admin_find_job(&engine->env, id, &job, &existing, error);
    code = code == MOONQ_NOT_FOUND ? MOONQ_OK : code;
    if (job && existing == 0) {
        code = make_digest_of_job(job, request, &existing, error);
    }
    job_release(job);
    return !code && existing != 0 && existing != digest ? refuse_reused_key(error) : code;
}

moonq_code moonq_request_set_idempotency_key(moonq_request *request, moonq_runtime *runtime, const char *key,
                                             int64_t remember_ns, moonq_error *error) {
    REQUIRE(request);
    REQUIRE_OPEN(runtime);
    REQUIRE(key);
    REQUIRE_DURATION(remember_ns);
    struct request_options *options = &request->options;
    struct job_id id = options->has_id ? options->id : id_from_key(key);
    moonq_code code = moonq_store_supports(runtime, "id", error);
    int64_t digest = 0;
    code = code ? code : make_digest(buffer_slice(&request->task), buffer_slice(&request->payload), &digest, error);
    code = code ? code : check_repeat(runtime->engine, request, id, digest, error);
    if (code) {
        return code;
    }
    options->any = true;
    options->has_id = true;
    options->id = id;
    options->digest = digest;
    options->remember_ns = remember_ns;
    return MOONQ_OK;
}
