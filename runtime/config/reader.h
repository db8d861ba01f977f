/* The validator's tools: it reads nodes into structs by tables of fields, and says where a mistake is. */
#ifndef MOONQ_CONFIG_READER_H
#define MOONQ_CONFIG_READER_H

#include "config/node.h"
#include "core/settings.h"
#include "core/watch_list.h"

/* The map that is being read: `queue "mail"`, or `retry` within that. */
struct scope {
    const char *kind;
    const char *name; /* may be NULL */
    const struct scope *outer;
};

struct reader {
    const char *origin; /* the file's name, or NULL */
    const char *folder; /* what relative paths start from: empty, or ending in a slash */
    bool expands_environment;
    bool numbers_are_seconds;
    msgpack_zone *arena;           /* for what is read, which outlives the nodes */
    struct settings *settings;     /* NULL while a job's options are read */
    struct watch_list *watch_list; /* likewise */
    moonq_error *error;
    const struct scope *scope;
    const char *key;                   /* whose value is being read */
    struct unset_variables *unset;     /* if NULL, every unset variable is refused at once */
    struct unset_variable *unset_here; /* its entry for the top-level key that is being read, or NULL */
};

struct field;

typedef moonq_code (*field_reader)(struct reader *reader, const struct node *node, const struct field *field,
                                   void *target);

/* A table of these ends in a row without a key, and goes on in that row's `more` if it has one. */
struct field {
    const char *key;
    field_reader read;
    size_t offset; /* of the target within the struct */
    int64_t least;
    int64_t most;
    const struct field *more;
};

/* Reads a map, or null as an empty one. `kind` and `name` are its scope, and may be NULL. */
moonq_code read_fields(struct reader *reader, const struct node *map, const char *kind, const char *name,
                       const struct field *fields, void *target);

/* Refuses anything but a map, null or an empty list. */
moonq_code expect_map(const struct reader *reader, const struct node *node);

/* Calls `read` on each item of a list, or on a lone value as if it were a list of one. */
moonq_code read_each(struct reader *reader, const struct node *node, field_reader read, void *target);

/* Any scalar as terminated text in the reader's zone, with the environment filled in. */
moonq_code read_text(struct reader *reader, const struct node *node, struct slice *text);

/* Field readers for an int64_t. The first four keep it within the field's least and most. */
moonq_code read_integer(struct reader *reader, const struct node *node, const struct field *field, void *target);
moonq_code read_size(struct reader *reader, const struct node *node, const struct field *field, void *target);
/* If `most` is NEVER, "none" gives that. */
moonq_code read_duration(struct reader *reader, const struct node *node, const struct field *field, void *target);
moonq_code read_boolean(struct reader *reader, const struct node *node, const struct field *field, void *target);
/* Like read_integer, but "none" gives `no_limit`. */
moonq_code read_limit(struct reader *reader, const struct node *node, const struct field *field, int64_t no_limit,
                      int64_t *limit);
/* For a double. */
moonq_code read_number(struct reader *reader, const struct node *node, const struct field *field, void *target);
/* For a const char *: the name of a task, queue or tag. */
moonq_code read_name(struct reader *reader, const struct node *node, const struct field *field, void *target);
/* For a nested map, whose fields are the field's `more`. */
moonq_code read_section(struct reader *reader, const struct node *node, const struct field *field, void *target);

moonq_code read_choice(struct reader *reader, const struct node *node, const char *const *names, size_t count,
                       int *choice);

/* Whether the node is this word, in any case. */
bool reader_is_word(struct reader *reader, const struct node *node, const char *word);

/* Reads YAML's words for numbers that have no digits: ".inf", "+.inf", "-.inf" and ".nan". */
bool special_number_parse(const char *text, double *number);

/* Reads decimal text as a double, whatever the locale. */
bool number_parse(const char *text, double *number);

/* "file:line:column: " for the node, in the reader's zone, or NULL without memory. */
const char *reader_place(const struct reader *reader, const struct node *node);

/* "<place><key> in <scope>: <message>", as MOONQ_INVALID. */
moonq_code reader_fail(const struct reader *reader, const struct node *node, const char *format, ...) PRINTF_LIKE(3);
/* The same, with the value as it was written and then `problem`. What the environment held is never shown. */
moonq_code reader_refuse(const struct reader *reader, const struct node *node, const char *problem);

#endif
