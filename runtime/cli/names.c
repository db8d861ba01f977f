#include "cli/names.h"

#include "cli/position.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct named_line {
    const char *name;
    uint64_t position;
    moonq_future *future;
};

static const struct named_line *find(const struct names *names, const char *name) {
    return name ? name_table_get(&names->lines, NULL, name) : NULL;
}

moonq_code names_bind(const struct names *names, moonq_request *request, moonq_error *error) {
    const struct named_line *twin = find(names, moonq_request_name(request));
    if (twin) {
        error->code = MOONQ_INVALID;
        snprintf(error->message, sizeof error->message, "line %s has the same name",
                 position_format(twin->position).text);
        return error->code;
    }
    for (size_t i = 0; moonq_request_after(request, i); i++) {
        const struct named_line *named = find(names, moonq_request_after(request, i));
        moonq_request_bind_after(request, i, named ? named->future : NULL);
    }
    return MOONQ_OK;
}

bool names_add(struct names *names, const moonq_request *request, uint64_t position, moonq_future *future) {
    const char *name = moonq_request_name(request);
    struct named_line *named = name ? malloc(sizeof *named + strlen(name) + 1) : NULL;
    if (named) {
        *named = (struct named_line){memcpy(named + 1, name, strlen(name) + 1), position, future};
    }
    if (!named || !name_table_set(&names->lines, NULL, named->name, named)) {
        free(named);
        return false;
    }
    names->first_position = names->first_position > 0 ? names->first_position : position;
    return true;
}

static void free_line(void *named) {
    moonq_future_release(((struct named_line *)named)->future);
    free(named);
}

void names_close(struct names *names) {
    name_table_close(&names->lines, free_line);
}
