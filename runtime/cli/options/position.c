#include "cli/options/position.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct position_text position_format(uint64_t position) {
    struct position_text result;
    if (position_place(position) == 1) {
        snprintf(result.text, sizeof result.text, "%" PRIu64, position_line(position));
    } else {
        snprintf(result.text, sizeof result.text, "%" PRIu64 ":%" PRIu64, position_line(position),
                 position_place(position));
    }
    return result;
}

/* Moves `text` past the digits at its start. Gives 0 if there are none, or if they are more than `most`. */
static uint64_t read_number(const char **text, uint64_t most) {
    if (**text < '0' || **text > '9') {
        return 0;
    }
    char *end;
    uint64_t number = strtoull(*text, &end, 10);
    *text = end;
    return number <= most ? number : 0;
}

bool position_parse(const char *text, uint64_t *position) {
    uint64_t line = read_number(&text, position_line(UINT64_MAX));
    uint64_t place = 1;
    if (*text == ':') {
        text++;
        place = read_number(&text, position_of_line(1));
    }
    *position = position_of_line(line) + place - 1;
    return *text == '\0' && line > 0 && place > 0;
}
