#include "base/time_zone.h"

#include "base/text.h"
#include "base/tzif.h"
#include "parts.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { NAME_SIZE = 256, LARGEST_FILE = 1 << 20, DEEPEST_FOLDER = 3 };

struct time_zone {
    char name[NAME_SIZE];
    struct buffer file;
    struct tzif tzif;
};

#if WITH_ZONES

/* A search of tzdata for a name that was not typed exactly. */
struct search {
    const char *root;
    const char *wanted;
    bool suggests;         /* accept the nearest name, and not only the same name in another case */
    char found[NAME_SIZE]; /* empty if there is none */
    size_t distance;       /* of `found` */
    int failure;           /* an errno for a shortage that has cut the search short, or 0 */
};

struct path {
    char text[PATH_MAX];
};

static struct path path_of(const char *root, const char *name) {
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", root, name);
    return path;
}

/* S_IFREG, S_IFDIR and so on, or 0. */
static mode_t kind_of(const char *root, const char *name) {
    struct stat status;
    return stat(path_of(root, name).text, &status) == 0 ? status.st_mode & S_IFMT : 0;
}

static const char *city_of(const char *name) {
    const char *slash = strrchr(name, '/');
    return slash ? slash + 1 : name;
}

/* Only cities are compared, since people leave out the area or give the wrong one. An abbreviation such as PST is one
 * letter away from zones that have nothing to do with it. */
static void consider_zone(struct search *search, const char *name) {
    struct suggestion suggestion = {.wanted = slice_of(city_of(search->wanted))};
    if (!search->suggests && text_equals_ignoring_case(slice_of(name), search->wanted)) {
        suggestion.nearest = name;
    } else if (search->suggests && suggestion.wanted.size > strlen("PST") && strchr(name, '/')) {
        suggestion_offer(&suggestion, city_of(name));
    }
    if (suggestion.nearest && (!search->found[0] || suggestion.distance < search->distance)) {
        snprintf(search->found, sizeof search->found, "%s", name);
        search->distance = suggestion.distance;
    }
}

/* The folders posix and right hold every zone again. */
static bool should_search(const struct search *search, const char *name) {
    if (search->suggests) {
        return name[0] != text_lower(name[0]);
    }
    return text_starts_ignoring_case(slice_of(search->wanted), slice_of(name));
}

/* `folder` is empty, or ends in a slash. */
static void search_folder(struct search *search, const char *folder, int depth) {
    DIR *entries = opendir(path_of(search->root, folder).text);
    if (!entries) {
        search->failure = errno_is_shortage(errno) ? errno : search->failure;
        return;
    }
    for (const struct dirent *entry = readdir(entries); entry; entry = readdir(entries)) {
        char name[NAME_SIZE] = "";
        int length = snprintf(name, sizeof name - 1, "%s%s", folder, entry->d_name);
        bool is_candidate = length < NAME_SIZE - 1 && !strchr(name, '.') && should_search(search, name);
        mode_t kind = is_candidate ? kind_of(search->root, name) : 0;
        if (kind == S_IFREG) {
            consider_zone(search, name);
        } else if (kind == S_IFDIR && depth < DEEPEST_FOLDER) {
            name[length] = '/';
            search_folder(search, name, depth + 1);
        }
    }
    closedir(entries);
}

static moonq_code refuse_name(const char *root, const char *name, moonq_error *error) {
    if (kind_of(root, "") != S_IFDIR) {
        return error_set(error, MOONQ_INVALID, "cannot be looked up, because there is no folder %s; install tzdata",
                         root);
    }
    const char *sign = strpbrk(name, "+-");
    if (sign && text_is_digit(sign[1])) {
        return error_set(error, MOONQ_INVALID,
                         "is an offset, which does not say when the clocks change; name a zone such as Europe/Berlin");
    }
    struct search search = {.root = root, .wanted = name, .suggests = true};
    search_folder(&search, "", 0);
    struct suggestion suggestion = {.nearest = search.found};
    return error_set(error, MOONQ_INVALID, "is not a time zone in the system's tzdata%s",
                     search.found[0] ? suggestion_phrase(&suggestion).text : ", such as Europe/Berlin");
}

/* Puts tzdata's spelling in `name`. */
static moonq_code find_name(const char *root, char name[NAME_SIZE], moonq_error *error) {
    for (char *space = strchr(name, ' '); space; space = strchr(space, ' ')) {
        *space = '_';
    }
    bool stays_in_tzdata = text_is_letter(name[0]) && !strchr(name, '.');
    if (stays_in_tzdata && kind_of(root, name) == S_IFREG) {
        return MOONQ_OK;
    }
    struct search search = {.root = root, .wanted = name};
    search_folder(&search, "", 0);
    if (!search.found[0]) {
        return search.failure ? error_set(error, MOONQ_UNAVAILABLE, "cannot be looked up: %s", strerror(search.failure))
                              : refuse_name(root, name, error);
    }
    memcpy(name, search.found, NAME_SIZE);
    return MOONQ_OK;
}

static moonq_code load(struct time_zone *zone, moonq_error *error) {
    const char *root = getenv("TZDIR");
    root = root && *root ? root : "/usr/share/zoneinfo";
    moonq_code code = find_name(root, zone->name, error);
    if (code) {
        return code;
    }
    struct path path = path_of(root, zone->name);
    code = buffer_read_file(&zone->file, path.text, LARGEST_FILE, error);
    if (code) {
        return code;
    }
    if (!tzif_parse(buffer_slice(&zone->file), &zone->tzif)) {
        return error_set(error, MOONQ_INVALID, "is not a valid time zone file in %s", root);
    }
    if (zone->tzif.counts_leap_seconds) {
        return error_set(error, MOONQ_INVALID,
                         "counts leap seconds, which the system's clock does not; name a zone such as Europe/Berlin");
    }
    return MOONQ_OK;
}

int64_t time_zone_offset(const struct time_zone *zone, int64_t seconds) {
    return zone ? tzif_offset(&zone->tzif, seconds) : 0;
}

#else

static moonq_code load(struct time_zone *zone, moonq_error *error) {
    (void)zone;
    return error_set(error, MOONQ_UNSUPPORTED, "is unsupported: moonq was built with WITH_ZONES=0, and has only UTC");
}

int64_t time_zone_offset(const struct time_zone *zone, int64_t seconds) {
    (void)zone;
    (void)seconds;
    return 0;
}

#endif

moonq_code time_zone_open(const char *name, struct time_zone **zone, moonq_error *error) {
    *zone = NULL;
    if (text_equals_ignoring_case(slice_of(name), "UTC") || text_equals_ignoring_case(slice_of(name), "Z")) {
        return MOONQ_OK;
    }
    struct time_zone *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return error_no_memory(error);
    }
    snprintf(opened->name, sizeof opened->name, "%s", name);
    moonq_code code = load(opened, error);
    if (code) {
        time_zone_close(opened);
        return code;
    }
    *zone = opened;
    return MOONQ_OK;
}

void time_zone_close(struct time_zone *zone) {
    if (zone) {
        buffer_free(&zone->file);
        free(zone);
    }
}

const char *time_zone_name(const struct time_zone *zone) {
    return zone->name;
}
