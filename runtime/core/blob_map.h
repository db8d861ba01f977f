/* A thread-safe map from names to immutable, reference-counted byte strings (blobs). A blob that has been replaced or
 * removed stays valid until its last reference is released. A zeroed map is empty. */
#ifndef MOONQ_CORE_BLOB_MAP_H
#define MOONQ_CORE_BLOB_MAP_H

#include "base/buffer.h"
#include "core/name_table.h"
#include "os/sync.h"

#include <stdalign.h>

struct blob {
    const char *name;
    _Atomic size_t references;
    uint64_t serial; /* unique within its map, and never 0 */
    size_t size;
    alignas(max_align_t) char bytes[];
};

struct blob_map {
    struct lock lock;
    struct name_table blobs; /* under `lock` */
    _Atomic uint64_t last_serial;
};

enum blob_conflict { BLOB_REPLACE, BLOB_KEEP_FIRST };

/* Stores a copy of `name` and `bytes`. Returns false without memory, and then changes nothing. */
bool blob_map_put(struct blob_map *map, const char *name, struct slice bytes, enum blob_conflict on_conflict);
void blob_map_remove(struct blob_map *map, const char *name);
void blob_map_close(struct blob_map *map);

/* Appends the name of each blob, with its NUL, in sorted order. */
void blob_map_list(struct blob_map *map, struct buffer *names);

/* Returns the blob, which the caller must release, or NULL. */
struct blob *blob_map_acquire(struct blob_map *map, const char *name);
/* Accepts NULL. */
void blob_release(struct blob *blob);

#endif
