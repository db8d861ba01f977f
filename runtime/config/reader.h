/* The validator. It reads nodes (config/node.h) into C structs, guided by tables of fields, and reports each mistake
 * with its file, line and key. */
#ifndef MOONQ_CONFIG_READER_H
#define MOONQ_CONFIG_READER_H

#include "config/node.h"
#include "core/settings.h"
#include "core/watch_list.h"

/* Names the map that is being read, for messages: `queue "mail"`, or `retry` within that. */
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
    msgpack_zone *arena;           /* holds the values that are read, which outlive the nodes */
    struct settings *settings;     /* NULL while a job's options are read */
    struct watch_list *watch_list; /* also NULL then */
    moonq_error *error;
    const struct scope *scope;
    const struct field *field;         /* whose value is being read, or NULL */
    struct unset_variables *unset;     /* if NULL, every unset variable is refused at once */
    struct unset_variable *unset_here; /* its entry for the top-level key that is being read, or NULL */
};

/* Reads the value of `reader->field` into `target`. */
typedef moonq_code (*field_reader)(struct reader *reader, const struct node *node, void *target);

/* One key of a map, and how to read its value. A table of fields ends in a row without a key. If that row has a `more`,
 * the table continues there. */
struct field {
    const char *key;
    field_reader read;
    size_t offset; /* of the target within the struct */
    int64_t least;
    int64_t most;
    int64_t no_limit;       /* for read_limit */
    field_reader read_item; /* for read_each */
    /* For read_each_member. `pair` is the member's key and value. */
    moonq_code (*read_member)(struct reader *reader, const char *name, struct node *const *pair, struct ring *entries);
    const struct field *more;
};

/* Reads a map, or null as an empty one. `kind` and `name` are its scope, and may be NULL. */
moonq_code read_fields(struct reader *reader, const struct node *map, const char *kind, const char *name,
                       const struct field *fields, void *target);

/* Refuses anything but a map, null or an empty list. */
moonq_code expect_map(const struct reader *reader, const struct node *node);

/* Calls the field's `read_item` on each item of a list, or on a lone value as if it were a list of one. */
moonq_code read_each(struct reader *reader, const struct node *node, void *target);

/* Calls the field's `read_member` on each member of a map whose keys are names. The target is a ring. */
moonq_code read_each_member(struct reader *reader, const struct node *node, void *target);

/* Reads any scalar as NUL-terminated text in the reader's arena, with environment variables expanded. */
moonq_code read_text(struct reader *reader, const struct node *node, struct slice *text);

/* Field readers for an int64_t. Numbers must lie between the field's `least` and `most`. */
moonq_code read_integer(struct reader *reader, const struct node *node, void *target);
moonq_code read_size(struct reader *reader, const struct node *node, void *target);
/* If the field's `most` is NEVER, "none" reads as NEVER. */
moonq_code read_duration(struct reader *reader, const struct node *node, void *target);
moonq_code read_boolean(struct reader *reader, const struct node *node, void *target);
/* Like read_integer, but "none" gives the field's `no_limit`. */
moonq_code read_limit(struct reader *reader, const struct node *node, void *target);
/* For a double. */
moonq_code read_number(struct reader *reader, const struct node *node, void *target);
/* For a const char *: the name of a task, queue or tag. */
moonq_code read_name(struct reader *reader, const struct node *node, void *target);
/* For a nested map, whose fields are the field's `more`. */
moonq_code read_section(struct reader *reader, const struct node *node, void *target);

moonq_code read_choice(struct reader *reader, const struct node *node, const char *const *names, size_t count,
                       int *choice);

/* Whether the node is this word, in any case. */
bool reader_is_word(struct reader *reader, const struct node *node, const char *word);

/* Reads YAML's words for numbers that have no digits: ".inf", "+.inf", "-.inf" and ".nan". */
bool special_number_parse(const char *text, double *number);

/* Reads decimal text as a double, whatever the locale. */
bool number_parse(const char *text, double *number);

/* "file:line:column: " for the node, in the reader's arena, or NULL without memory. */
const char *reader_place(const struct reader *reader, const struct node *node);

/* Returns MOONQ_INVALID with "file:line:column: <key> in <scope>: <message>". */
moonq_code reader_fail(const struct reader *reader, const struct node *node, const char *format, ...) PRINTF_LIKE(3);
/* Like reader_fail, where the message is the value as written, followed by `problem`. The contents of environment
 * variables are never shown. */
moonq_code reader_refuse(const struct reader *reader, const struct node *node, const char *problem);
/* Returns MOONQ_INVALID with "file:line:column: unknown key <name> in <scope><advice>". */
moonq_code reader_refuse_key(const struct reader *reader, const struct node *key, struct slice name,
                             const char *advice);

#endif
