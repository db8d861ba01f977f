#include "core/paths.h"

#include <limits.h>
#include <stdlib.h>

struct slice paths_folder_of(struct slice path) {
    while (path.size > 0 && path.data[path.size - 1] != '/') {
        path.size--;
    }
    return path;
}

/* Leaves out "." and repeated slashes, so that one file has one spelling. ".." stays, because it may follow a link. */
static void append_parts(struct buffer *result, struct slice path) {
    while (path.size > 0) {
        const char *slash = memchr(path.data, '/', path.size);
        struct slice part = {path.data, slash ? (size_t)(slash - path.data) + 1 : path.size};
        bool is_redundant = slice_equals(part, "/") || slice_equals(part, "./") || slice_equals(part, ".");
        if (!is_redundant || result->size == 0) {
            buffer_append(result, part.data, part.size);
        }
        path = (struct slice){path.data + part.size, path.size - part.size};
    }
}

const char *paths_absolute(const struct settings *settings, struct slice path, struct buffer *result) {
    bool is_relative = path.size == 0 || path.data[0] != '/';
    buffer_clear(result);
    for (const struct resolved_folder *folder = settings->folders; folder && is_relative; folder = folder->next) {
        if (folder->is_working_folder) {
            buffer_append_text(result, folder->name);
        }
    }
    append_parts(result, path);
    return buffer_text(result);
}

static const struct resolved_folder *find_innermost(const struct settings *settings, const char *path) {
    const struct resolved_folder *innermost = NULL;
    for (const struct resolved_folder *folder = settings->folders; folder; folder = folder->next) {
        if (paths_is_within(path, folder->name) && (!innermost || paths_is_within(folder->name, innermost->name))) {
            innermost = folder;
        }
    }
    return innermost;
}

const char *paths_real(const struct settings *settings, struct slice path, struct buffer *result) {
    const char *absolute = paths_absolute(settings, path, result);
    const struct resolved_folder *folder = absolute ? find_innermost(settings, absolute) : NULL;
    if (!folder) {
        return absolute;
    }
    struct buffer real = {0};
    buffer_append_text(&real, folder->real);
    buffer_append_text(&real, absolute + strlen(folder->name));
    buffer_free(result);
    *result = real;
    return buffer_text(result);
}

static const char *copy_with_slash(struct settings *settings, const char *folder) {
    size_t length = strlen(folder);
    char *copy = arena_array(&settings->arena, length + 2, 1);
    if (copy) {
        memcpy(copy, folder, length + 1);
        length -= length > 0 && folder[length - 1] == '/';
        memcpy(copy + length, "/", sizeof "/");
    }
    return copy;
}

/* NULL without memory. */
static struct resolved_folder *add_folder(struct settings *settings, const char *name, const char *real) {
    struct resolved_folder wanted = {copy_with_slash(settings, name), copy_with_slash(settings, real)};
    if (!wanted.name || !wanted.real) {
        return NULL;
    }
    struct resolved_folder *first = (struct resolved_folder *)settings->folders;
    for (struct resolved_folder *folder = first; folder; folder = folder->next) {
        if (strcmp(folder->name, wanted.name) == 0) {
            return folder;
        }
    }
    struct resolved_folder *added = arena_array(&settings->arena, 1, sizeof *added);
    if (added) {
        *added = wanted;
        added->next = first;
        settings->folders = added;
    }
    return added;
}

bool paths_set_working_folder(struct settings *settings, const char *folder) {
    if (!folder) {
        return true;
    }
    char real[PATH_MAX];
    struct buffer name = {0};
    struct resolved_folder *added = paths_absolute(settings, slice_of(folder), &name)
                                        ? add_folder(settings, name.data, realpath(folder, real) ? real : folder)
                                        : NULL;
    buffer_free(&name);
    if (added) {
        added->is_working_folder = true;
        settings->working_folder = added->real;
    }
    return added != NULL;
}

bool paths_resolve_folder(struct settings *settings, struct slice folder, bool holds_modules) {
    char real[PATH_MAX];
    struct buffer name = {0};
    struct buffer through_others = {0};
    bool has_memory = paths_absolute(settings, folder, &name) && paths_real(settings, folder, &through_others);
    if (has_memory && name.data[0] == '/' && realpath(through_others.data, real)) {
        struct resolved_folder *added = add_folder(settings, name.data, real);
        has_memory = added != NULL;
        if (added) {
            added->holds_modules |= holds_modules;
        }
    }
    buffer_free(&name);
    buffer_free(&through_others);
    return has_memory;
}

const char *paths_copy(struct settings *settings, struct slice path,
                       const char *(*convert)(const struct settings *, struct slice, struct buffer *)) {
    struct buffer converted = {0};
    const char *copy =
        convert(settings, path, &converted) ? arena_copy(&settings->arena, buffer_slice(&converted)) : NULL;
    buffer_free(&converted);
    return copy;
}

const char *paths_locate(struct settings *settings, struct watch_list *watch_list, const char *path) {
    const char *absolute = paths_copy(settings, slice_of(path), paths_absolute);
    if (!absolute) {
        return NULL;
    }
    watch_list_add(watch_list, absolute);
    bool is_resolved = paths_resolve_folder(settings, paths_folder_of(slice_of(path)), false);
    return is_resolved ? paths_copy(settings, slice_of(path), paths_real) : NULL;
}
