/* Named blocks of bytes that threads share. A block never changes, and outlives its place on the shelf for as long as
 * someone holds it. A zeroed shelf is empty. */
#ifndef MOONQ_CORE_BLOB_MAP_H
#define MOONQ_CORE_BLOB_MAP_H

#include "base/buffer.h"
#include "core/name_table.h"
#include "os/sync.h"

#include <stdalign.h>

struct blob {
    const char *name;
    _Atomic size_t references;
    uint64_t serial; /* no other block of its shelf ever has it; never 0 */
    size_t size;
    alignas(max_align_t) char bytes[];
};

struct blob_map {
    struct lock lock;
    struct name_table blobs; /* under `lock` */
    _Atomic uint64_t last_serial;
};

enum blob_conflict { BLOB_REPLACE, BLOB_KEEP_FIRST };

/* Copies both texts. Fails only without memory, and then changes nothing. */
bool blob_map_put(struct blob_map *map, const char *name, struct slice bytes, enum blob_conflict on_conflict);
void blob_map_remove(struct blob_map *map, const char *name);
void blob_map_close(struct blob_map *map);

/* Appends each block's name, with its terminator. */
void blob_map_list(struct blob_map *map, struct buffer *names);

/* The block, for the caller to release, or NULL. */
struct blob *blob_map_acquire(struct blob_map *map, const char *name);
/* Accepts NULL. */
void blob_release(struct blob *block);

#endif
