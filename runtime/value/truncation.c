/* value_is_truncated: walks the length headers of MessagePack without unpacking it. */
#include "value/value.h"

enum { FIXED_MAP = 0x80, FIXED_ARRAY = 0x90, FIXED_STRING = 0xa0, NIL = 0xc0, ARRAY_32 = 0xdd, MAP_32 = 0xdf };

/* What follows a marker: a count of `width` bytes, and `fixed` more. Then come that count of bytes, or of items. */
struct form {
    uint8_t width;
    uint8_t fixed;
    uint8_t items_per_count; /* 0 if it counts bytes */
};

static const struct form FORMS[MAP_32 + 1] = {
    [0xc4] = {1},       [0xc5] = {2},       [0xc6] = {4},                                       /* binary */
    [0xc7] = {1, 1},    [0xc8] = {2, 1},    [0xc9] = {4, 1},                                    /* extension */
    [0xca] = {0, 4},    [0xcb] = {0, 8},                                                        /* float */
    [0xcc] = {0, 1},    [0xcd] = {0, 2},    [0xce] = {0, 4}, [0xcf] = {0, 8},                   /* unsigned */
    [0xd0] = {0, 1},    [0xd1] = {0, 2},    [0xd2] = {0, 4}, [0xd3] = {0, 8},                   /* signed */
    [0xd4] = {0, 2},    [0xd5] = {0, 3},    [0xd6] = {0, 5}, [0xd7] = {0, 9}, [0xd8] = {0, 17}, /* extension */
    [0xd9] = {1},       [0xda] = {2},       [0xdb] = {4},                                       /* string */
    [0xdc] = {2, 0, 1}, [0xdd] = {4, 0, 1},                                                     /* array */
    [0xde] = {2, 0, 2}, [0xdf] = {4, 0, 2},                                                     /* map */
};

/* Moves past one marker and its bytes, perhaps beyond the end, and returns how many items it declares. */
static uint64_t skip_header(struct slice bytes, uint64_t *position) {
    const uint8_t *data = (const uint8_t *)bytes.data;
    uint8_t marker = data[(*position)++];
    struct form form = FORMS[marker <= MAP_32 ? marker : NIL];
    uint64_t count = 0;
    if (marker >= FIXED_MAP && marker < FIXED_STRING) {
        count = marker & 0xf;
        form.items_per_count = marker < FIXED_ARRAY ? 2 : 1;
    } else if (marker >= FIXED_STRING && marker < NIL) {
        count = marker & 0x1f;
    }
    for (uint64_t i = *position; i < *position + form.width && i < bytes.size; i++) {
        count = count << 8 | data[i];
    }
    *position += (uint64_t)form.width + form.fixed + (form.items_per_count == 0 ? count : 0);
    return count * form.items_per_count;
}

bool value_is_truncated(struct slice bytes) {
    /* Few values have either byte anywhere, and searching is much quicker than walking. */
    if (!memchr(bytes.data, ARRAY_32, bytes.size) && !memchr(bytes.data, MAP_32, bytes.size)) {
        return false;
    }
    uint64_t position = 0;
    uint64_t promised = 1;
    while (promised > 0 && position + promised <= bytes.size) {
        promised += skip_header(bytes, &position);
        promised--;
    }
    return promised > 0;
}
