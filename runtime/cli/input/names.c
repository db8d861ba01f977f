#include "cli/input/names.h"

#include "cli/options/position.h"

#include <stdlib.h>
#include <string.h>

const struct named_line *names_find(const struct names *names, const char *name) {
    return name ? name_table_get(&names->lines, NULL, name) : NULL;
}

moonq_code names_check_unused(const struct names *names, const char *name, moonq_error *error) {
    const struct named_line *earlier = names_find(names, name);
    return earlier
               ? error_set(error, MOONQ_INVALID, "line %s has the same name", position_format(earlier->position).text)
               : MOONQ_OK;
}

moonq_code names_bind(const struct names *names, moonq_request *request, moonq_error *error) {
    for (size_t i = 0; moonq_request_after(request, i); i++) {
        const struct named_line *named = names_find(names, moonq_request_after(request, i));
        moonq_request_bind_after(request, i, named ? named->future : NULL);
    }
    return names_check_unused(names, moonq_request_name(request), error);
}

struct named_line *names_add(struct names *names, const char *name, uint64_t position, moonq_future *future) {
    struct named_line *named = name ? malloc(sizeof *named + strlen(name) + 1) : NULL;
    if (named) {
        *named = (struct named_line){position, future};
        memcpy(named->name, name, strlen(name) + 1);
    }
    if (!named || !name_table_set(&names->lines, NULL, named->name, named)) {
        free(named);
        return NULL;
    }
    names->first_position = names->first_position > 0 ? names->first_position : position;
    return named;
}

static void free_line(void *named) {
    moonq_future_release(((struct named_line *)named)->future);
    free(named);
}

void names_close(struct names *names) {
    name_table_close(&names->lines, free_line);
}
