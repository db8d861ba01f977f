/* Fails the unpacking of MessagePack. An arena calls malloc only when its block is full, which the small values of a
 * trial seldom cause, so here any call of msgpack_unpack can report a lack of memory. These faults never last, because
 * the next failure would hide how the caller handled this one. */
#include "faults.h"

#include <errno.h>
#include <msgpack.h>

__typeof__(msgpack_unpack) __real_msgpack_unpack;
__typeof__(msgpack_unpack) __wrap_msgpack_unpack;
__typeof__(msgpack_zone_new) __real_msgpack_zone_new;
__typeof__(msgpack_zone_new) __wrap_msgpack_zone_new;

/* moonq then makes a new arena, to tell a lack of memory from a value that is too deep. That must fail too. */
static _Thread_local bool has_unpack_failed;

msgpack_unpack_return __wrap_msgpack_unpack(const char *data, size_t size, size_t *offset, msgpack_zone *arena,
                                            msgpack_object *tree) {
    has_unpack_failed = fault_inject(ORIGIN_ARENAS, ENOMEM);
    return has_unpack_failed ? MSGPACK_UNPACK_NOMEM_ERROR : __real_msgpack_unpack(data, size, offset, arena, tree);
}

msgpack_zone *__wrap_msgpack_zone_new(size_t chunk_size) {
    bool refuses = has_unpack_failed;
    has_unpack_failed = false;
    return refuses ? NULL : __real_msgpack_zone_new(chunk_size);
}
