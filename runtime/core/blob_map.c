#include "core/blob_map.h"

#include <stdlib.h>

static struct blob *blob_new(const char *name, struct slice bytes) {
    size_t name_size = strlen(name) + 1;
    struct blob *blob = bytes.size <= PTRDIFF_MAX ? malloc(sizeof *blob + bytes.size + name_size) : NULL;
    if (!blob) {
        return NULL;
    }
    blob->name = memcpy(blob->bytes + bytes.size, name, name_size);
    blob->references = 1;
    blob->size = bytes.size;
    if (bytes.size > 0) {
        memcpy(blob->bytes, bytes.data, bytes.size);
    }
    return blob;
}

void blob_release(struct blob *blob) {
    if (blob && atomic_fetch_sub(&blob->references, 1) == 1) {
        free(blob);
    }
}

bool blob_map_put(struct blob_map *map, const char *name, struct slice bytes, enum blob_conflict on_conflict) {
    struct blob *blob = blob_new(name, bytes);
    if (!blob) {
        return false;
    }
    blob->serial = atomic_fetch_add(&map->last_serial, 1) + 1;
    lock_acquire(&map->lock);
    struct blob *earlier = name_table_get(&map->blobs, NULL, name);
    bool keeps_earlier = earlier && on_conflict == BLOB_KEEP_FIRST;
    bool is_stored = !keeps_earlier && name_table_set(&map->blobs, NULL, blob->name, blob);
    lock_release(&map->lock);
    blob_release(is_stored ? earlier : blob);
    return is_stored || keeps_earlier;
}

void blob_map_remove(struct blob_map *map, const char *name) {
    lock_acquire(&map->lock);
    struct blob *blob = name_table_remove(&map->blobs, NULL, name);
    lock_release(&map->lock);
    blob_release(blob);
}

struct blob *blob_map_acquire(struct blob_map *map, const char *name) {
    lock_acquire(&map->lock);
    struct blob *blob = name_table_get(&map->blobs, NULL, name);
    if (blob) {
        atomic_fetch_add(&blob->references, 1);
    }
    lock_release(&map->lock);
    return blob;
}

static void append_name(void *blob, void *names) {
    buffer_append(names, &((const struct blob *)blob)->name, sizeof(const char *));
}

static int compare_names(const void *one, const void *other) {
    return strcmp(*(const char *const *)one, *(const char *const *)other);
}

void blob_map_list(struct blob_map *map, struct buffer *names) {
    struct buffer pointers = {0};
    lock_acquire(&map->lock);
    name_table_visit(&map->blobs, append_name, &pointers);
    const char **sorted = (const char **)pointers.data;
    size_t count = pointers.size / sizeof *sorted;
    if (count > 0) {
        qsort(sorted, count, sizeof *sorted, compare_names);
    }
    for (size_t i = 0; i < count; i++) {
        buffer_append(names, sorted[i], strlen(sorted[i]) + 1);
    }
    lock_release(&map->lock);
    names->failed |= pointers.failed;
    buffer_free(&pointers);
}

static void release_item(void *blob) {
    blob_release(blob);
}

void blob_map_close(struct blob_map *map) {
    name_table_close(&map->blobs, release_item);
}
