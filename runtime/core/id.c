#include "core/id.h"

#include <endian.h>
#include <stdlib.h>

enum { HALF_LENGTH = 13, ID_LENGTH = 2 * HALF_LENGTH, FIRST_BUCKETS = 16, KEPT_BUCKETS = 4096 };

static const char DIGITS[] = "0123456789abcdefghjkmnpqrstvwxyz";

struct job_id id_first(int64_t wall_ns, uint64_t entropy) {
    uint64_t milliseconds = (uint64_t)(wall_ns / MOONQ_MILLISECOND);
    return (struct job_id){.origin = milliseconds << 20 | (entropy & 0xFFFFF), .sequence = entropy >> 20 << 19};
}

static void format_half(uint64_t half, char *text) {
    for (int position = HALF_LENGTH - 1; position >= 0; position--) {
        text[position] = DIGITS[half & 31];
        half >>= 5;
    }
}

void id_format(struct job_id id, char text[MOONQ_ID_SIZE]) {
    format_half(id.origin, text);
    format_half(id.sequence, text + HALF_LENGTH);
    text[ID_LENGTH] = '\0';
}

static bool parse_half(const char *text, uint64_t *half) {
    *half = 0;
    for (int position = 0; position < HALF_LENGTH; position++) {
        const char *digit = memchr(DIGITS, text[position], sizeof DIGITS - 1);
        if (!digit || *half >> 59 != 0) {
            return false;
        }
        *half = *half << 5 | (uint64_t)(digit - DIGITS);
    }
    return true;
}

bool id_parse(struct slice text, struct job_id *id) {
    return text.size == ID_LENGTH && parse_half(text.data, &id->origin) &&
           parse_half(text.data + HALF_LENGTH, &id->sequence);
}

static struct id_entry **bucket_of(const struct id_table *table, struct job_id id) {
    return &table->buckets[(id.sequence + id.origin) & (table->bucket_count - 1)];
}

static void link_entry(struct id_table *table, struct id_entry *entry) {
    struct id_entry **bucket = bucket_of(table, entry->id);
    entry->next = *bucket;
    *bucket = entry;
}

static bool resize(struct id_table *table, size_t bucket_count) {
    struct id_table old = *table;
    struct id_entry **buckets = calloc(bucket_count, sizeof(struct id_entry *));
    if (!buckets) {
        return false;
    }
    table->buckets = buckets;
    table->bucket_count = bucket_count;
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct id_entry *entry = old.buckets[i], *next; entry; entry = next) {
            next = entry->next;
            link_entry(table, entry);
        }
    }
    free(old.buckets);
    return true;
}

void id_to_bytes(struct job_id id, char bytes[ID_BYTES]) {
    uint64_t halves[] = {htobe64(id.origin), htobe64(id.sequence)};
    memcpy(bytes, halves, ID_BYTES);
}

struct job_id id_from_bytes(const char bytes[ID_BYTES]) {
    uint64_t halves[2];
    memcpy(halves, bytes, ID_BYTES);
    return (struct job_id){be64toh(halves[0]), be64toh(halves[1])};
}

bool id_table_open(struct id_table *table) {
    *table = (struct id_table){0};
    return resize(table, FIRST_BUCKETS);
}

void id_table_close(struct id_table *table) {
    free(table->buckets);
    *table = (struct id_table){0};
}

void id_table_add(struct id_table *table, struct id_entry *entry) {
    if (table->count >= table->bucket_count) {
        resize(table, table->bucket_count * 4);
    }
    link_entry(table, entry);
    table->count++;
}

void id_table_remove(struct id_table *table, struct id_entry *entry) {
    struct id_entry **link = bucket_of(table, entry->id);
    while (*link != entry) {
        link = &(*link)->next;
    }
    *link = entry->next;
    table->count--;
    if (table->bucket_count > KEPT_BUCKETS && table->count < table->bucket_count / 128) {
        resize(table, table->bucket_count / 4);
    }
}

void id_table_clear(struct id_table *table) {
    memset(table->buckets, 0, table->bucket_count * sizeof(struct id_entry *));
    table->count = 0;
}

struct id_entry *id_table_find(const struct id_table *table, struct job_id id) {
    struct id_entry *entry = *bucket_of(table, id);
    while (entry && !id_equals(entry->id, id)) {
        entry = entry->next;
    }
    return entry;
}

struct id_entry *id_table_next(const struct id_table *table, const struct id_entry *previous) {
    if (previous && previous->next) {
        return previous->next;
    }
    size_t first = previous ? (size_t)(bucket_of(table, previous->id) - table->buckets) + 1 : 0;
    for (size_t i = first; i < table->bucket_count; i++) {
        if (table->buckets[i]) {
            return table->buckets[i];
        }
    }
    return NULL;
}
