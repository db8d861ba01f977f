#include "core/name_table.h"

#include "core/hash.h"

#include <stdlib.h>

struct named_value {
    struct id_entry entry;
    const char *name;
    void *value;
    LIST_ENTRY(named_value) link;
};

static struct job_id key_of(const void *scope, const char *name) {
    return (struct job_id){(uintptr_t)scope, hash_name(name)};
}

static struct named_value *find(const struct name_table *table, struct job_id key, const char *name) {
    for (struct id_entry *entry = id_table_find(&table->entries, key); entry; entry = entry->next) {
        struct named_value *named = (struct named_value *)entry;
        if (id_equals(entry->id, key) && strcmp(named->name, name) == 0) {
            return named;
        }
    }
    return NULL;
}

void *name_table_get(const struct name_table *table, const void *scope, const char *name) {
    const struct named_value *named = find(table, key_of(scope, name), name);
    return named ? named->value : NULL;
}

bool name_table_set(struct name_table *table, const void *scope, const char *name, void *value) {
    struct job_id key = key_of(scope, name);
    struct named_value *named = find(table, key, name);
    if (!named) {
        named = malloc(sizeof *named);
        if (!named) {
            return false;
        }
        *named = (struct named_value){.entry.id = key};
        LIST_INSERT_HEAD(&table->newest_first, named, link);
        id_table_add(&table->entries, &named->entry);
    }
    named->name = name;
    named->value = value;
    return true;
}

void *name_table_remove(struct name_table *table, const void *scope, const char *name) {
    struct named_value *named = find(table, key_of(scope, name), name);
    if (!named) {
        return NULL;
    }
    void *value = named->value;
    LIST_REMOVE(named, link);
    id_table_remove(&table->entries, &named->entry);
    free(named);
    return value;
}

void name_table_visit(const struct name_table *table, void (*visit)(void *value, void *context), void *context) {
    const struct named_value *named;
    LIST_FOREACH(named, &table->newest_first, link) {
        visit(named->value, context);
    }
}

void name_table_close(struct name_table *table, void (*free_value)(void *value)) {
    while (!LIST_EMPTY(&table->newest_first)) {
        struct named_value *named = LIST_FIRST(&table->newest_first);
        LIST_REMOVE(named, link);
        if (free_value) {
            free_value(named->value);
        }
        free(named);
    }
    id_table_close(&table->entries);
}
