#include "os/cgroup.h"

#include "base/buffer.h"
#include "base/numbers.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST_FILE = 64 * 1024 };

/* Where a version keeps its quota. Both numbers are in microseconds, and a quota of "max" or -1 means none. */
struct layout {
    const char *hierarchy;
    const char *quota_file;
    const char *period_file; /* NULL: the period follows the quota in its file */
};

static const struct layout VERSION_1 = {"/cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"};
static const struct layout VERSION_2 = {"", "cpu.max", NULL};

static bool append_file(struct buffer *text, const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length < PATH_MAX && buffer_read_file(text, path, LARGEST_FILE, NULL) == MOONQ_OK;
}

static int64_t limit_of_group(const char *folder, const struct layout *layout) {
    struct buffer text = {0};
    bool was_read = append_file(&text, folder, layout->quota_file);
    if (was_read && layout->period_file) {
        buffer_append_byte(&text, ' ');
        was_read = append_file(&text, folder, layout->period_file);
    }
    char *rest = was_read ? (char *)buffer_text(&text) : NULL;
    int64_t quota = rest ? strtoll(rest, &rest, 10) : 0;
    int64_t period = rest ? strtoll(rest, &rest, 10) : 0;
    buffer_free(&text);
    return quota > 0 && period > 0 ? (quota - 1) / period + 1 : UINT_MAX;
}

/* A container may have its own group mounted as the root, under a path that is the host's. The folders of that path
 * are then missing, and the walk finds the quota at its last step. */
static int64_t limit_of_ancestry(const char *mounts, const struct layout *layout, const char *group) {
    char folder[PATH_MAX];
    if (snprintf(folder, sizeof folder, "%s%s%s", mounts, layout->hierarchy, group) >= PATH_MAX) {
        return UINT_MAX;
    }
    char *below_root = folder + strlen(mounts) + strlen(layout->hierarchy);
    int64_t limit = limit_of_group(folder, layout);
    for (char *slash; (slash = strrchr(below_root, '/'));) {
        *slash = '\0';
        limit = min_i64(limit, limit_of_group(folder, layout));
    }
    return limit;
}

static bool has_cpu(char *controllers) {
    for (const char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0) {
            return true;
        }
    }
    return false;
}

/* A line is ID:CONTROLLERS:GROUP, and the line of version 2 names no controller. */
static int64_t limit_of_line(const char *mounts, char *line) {
    strsep(&line, ":");
    char *controllers = strsep(&line, ":");
    if (!line) {
        return UINT_MAX;
    }
    if (controllers[0] == '\0') {
        return limit_of_ancestry(mounts, &VERSION_2, line);
    }
    return has_cpu(controllers) ? limit_of_ancestry(mounts, &VERSION_1, line) : UINT_MAX;
}

unsigned cgroup_core_limit(const char *membership, const char *mounts) {
    struct buffer text = {0};
    char *lines = buffer_read_file(&text, membership, LARGEST_FILE, NULL) ? NULL : (char *)buffer_text(&text);
    int64_t limit = UINT_MAX;
    for (char *line; (line = strsep(&lines, "\n"));) {
        limit = min_i64(limit, limit_of_line(mounts, line));
    }
    buffer_free(&text);
    return (unsigned)limit;
}
