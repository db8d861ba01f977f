/* Jobs of one key, which run one at a time and in order. */
#include "store/memory/bonds.h"

#include <stdlib.h>

/* The unfinished jobs of one queue and key. Only the first is not blocked by it. */
struct key_line {
    const struct queue *queue;
    const char *key;
    struct bond *first, *last;
};

static struct key_line *line_of(struct memory_store *store, const struct queue *queue, const char *key) {
    struct key_line *found = name_table_get(&store->key_lines, queue, key);
    size_t key_size = strlen(key) + 1;
    struct key_line *line = found ? found : malloc(sizeof *line + key_size);
    if (found || !line) {
        return line;
    }
    *line = (struct key_line){queue, memcpy(line + 1, key, key_size)};
    if (!name_table_set(&store->key_lines, queue, line->key, line)) {
        free(line);
        return NULL;
    }
    return line;
}

bool key_lines_join(struct memory_store *store, struct bond *bond, const char *key) {
    struct key_line *line = line_of(store, bond->job->queue, key);
    if (line) {
        bond->line = line;
        bond->ahead = line->last;
        bond->behind = NULL;
        bond->obstacles += line->last != NULL;
        *(line->last ? &line->last->behind : &line->first) = bond;
        line->last = bond;
    }
    return line != NULL;
}

void key_lines_leave(struct memory_store *store, struct bond *bond) {
    struct key_line *line = bond->line;
    *(bond->ahead ? &bond->ahead->behind : &line->first) = bond->behind;
    *(bond->behind ? &bond->behind->ahead : &line->last) = bond->ahead;
    bond->line = NULL;
    if (!line->first) {
        name_table_remove(&store->key_lines, line->queue, line->key);
        free(line);
    } else if (!bond->ahead) {
        bond_clear_obstacle(store, line->first);
    }
}

void key_lines_close(struct memory_store *store) {
    name_table_close(&store->key_lines, free);
}
