/* Finds and reads the scripts. They are read once, so every worker, and every replacement, runs the same code. */
#include "config/schema.h"
#include "core/paths.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>

/* The three texts joined, in the arena, or NULL without memory. */
static const char *join(msgpack_zone *arena, const char *first, const char *second, const char *third) {
    struct buffer joined = {0};
    buffer_format(&joined, "%s%s%s", first, second, third);
    const char *text = joined.failed ? NULL : arena_copy(arena, buffer_slice(&joined));
    buffer_free(&joined);
    return text;
}

static const char *separator_after(const char *folder) {
    size_t length = strlen(folder);
    return length == 0 || folder[length - 1] == '/' ? "" : "/";
}

moonq_code resolve_path(struct reader *reader, const char *name, const char **path) {
    *path = join(reader->arena, name[0] == '/' ? "" : reader->folder, name, "");
    return *path ? MOONQ_OK : error_no_memory(reader->error);
}

static moonq_code read_path(struct reader *reader, const struct node *node, const char **path) {
    struct slice text;
    moonq_code code = read_text(reader, node, &text);
    if (code || text.size == 0 || strlen(text.data) != text.size) {
        return code ? code : reader_refuse(reader, node, "is not a path");
    }
    return resolve_path(reader, text.data, path);
}

static moonq_code add_script(struct reader *reader, struct script_source source) {
    struct script_source *script = arena_array(reader->arena, 1, sizeof *script);
    if (!script || !source.name || !source.text.data || !ring_push(&reader->settings->scripts, script)) {
        return error_no_memory(reader->error);
    }
    *script = source;
    return MOONQ_OK;
}

moonq_code scripts_add_text(struct reader *reader, const char *name, struct slice text) {
    struct slice copy = {arena_copy(reader->arena, text), text.size};
    return add_script(reader, (struct script_source){arena_copy(reader->arena, slice_of(name)), NULL, copy});
}

static bool is_listed(const struct settings *settings, const char *real_path) {
    for (size_t i = 0; i < settings->scripts.count; i++) {
        const struct script_source *script = ring_at(&settings->scripts, i);
        if (script->real_path && strcmp(script->real_path, real_path) == 0) {
            return true;
        }
    }
    return false;
}

static moonq_code add_file(struct reader *reader, const struct node *node, const char *path) {
    const char *location = paths_locate(reader->settings, reader->watch_list, path);
    if (!location) {
        return error_no_memory(reader->error);
    }
    char resolved[PATH_MAX];
    const char *real_path = realpath(location, resolved) ? arena_copy(reader->arena, slice_of(resolved)) : NULL;
    if (real_path && is_listed(reader->settings, real_path)) {
        return MOONQ_OK;
    }
    struct buffer text = {0};
    moonq_error problem;
    moonq_code code = buffer_read_file(&text, location, LARGEST_SCRIPT, &problem);
    if (code == MOONQ_NO_MEMORY || code == MOONQ_UNAVAILABLE) {
        error_describe(reader->error, code, "%s: %s", path, problem.message);
    } else if (code) {
        code = reader_fail(reader, node, "%s %s", path, problem.message);
    } else {
        struct slice copy = {arena_copy(reader->arena, buffer_slice(&text)), text.size};
        code = add_script(reader, (struct script_source){path, real_path, copy});
    }
    buffer_free(&text);
    return code;
}

static moonq_code add_folder(struct reader *reader, const struct node *node, const char *folder, const char *location) {
    struct dirent **entries;
    int count = folder_scan_scripts(location, &entries);
    if (count < 0 && errno_is_shortage(errno)) {
        return error_system(reader->error, "read a folder of scripts", errno);
    }
    if (count < 0) {
        return reader_fail(reader, node, "%s cannot be read: %s", folder, strerror(errno));
    }
    moonq_code code = MOONQ_OK;
    for (int i = 0; i < count; i++) {
        const char *path = join(reader->arena, folder, separator_after(folder), entries[i]->d_name);
        if (!code) {
            code = path ? add_file(reader, node, path) : error_no_memory(reader->error);
        }
        free(entries[i]);
    }
    free(entries);
    return code;
}

/* A script's text is taken as it is, because ${ may well be part of it. */
static moonq_code read_source(struct reader *reader, const struct node *node, void *target) {
    struct reader literal = *reader;
    literal.expands_environment = false;
    return read_text(&literal, node, target);
}

static moonq_code add_inline(struct reader *reader, const struct node *node) {
    static const struct field FIELDS[] = {
        {"name", read_name, offsetof(struct script_source, name)},
        {"source", read_source, offsetof(struct script_source, text)},
        {NULL},
    };
    struct script_source source = {0};
    moonq_code code = read_fields(reader, node, "a script", NULL, FIELDS, &source);
    if (!code && (!source.name || !source.text.data)) {
        return reader_fail(reader, node, "a script that is not a file needs both name and source");
    }
    return code ? code : add_script(reader, source);
}

moonq_code read_script(struct reader *reader, const struct node *node, void *target) {
    (void)target;
    if (node->kind == NODE_MAP) {
        return add_inline(reader, node);
    }
    const char *path = "";
    moonq_code code = read_path(reader, node, &path);
    if (code) {
        return code;
    }
    const char *location = paths_locate(reader->settings, reader->watch_list, path);
    if (!location) {
        return error_no_memory(reader->error);
    }
    struct stat status;
    return stat(location, &status) == 0 && S_ISDIR(status.st_mode) ? add_folder(reader, node, path, location)
                                                                   : add_file(reader, node, path);
}

/* Lua modules are loaded through the engine, which finds their real paths. C modules get the real path here, because
 * the dynamic linker would take a path that it has loaded before for the same library. NULL without memory. */
static const char *resolve_template(struct settings *settings, const char *template, bool is_for_lua) {
    struct slice folder = paths_folder_of((struct slice){template, strcspn(template, "?")});
    if (!paths_resolve_folder(settings, folder, is_for_lua)) {
        return NULL;
    }
    return paths_copy(settings, slice_of(template), is_for_lua ? paths_absolute : paths_real);
}

static bool add_template(struct settings *settings, struct ring *templates, const char *folder, const char *pattern) {
    const char *template = join(&settings->arena, folder, separator_after(folder), pattern);
    template = template ? resolve_template(settings, template, templates == &settings->lua.path) : NULL;
    for (size_t i = 0; template && i < templates->count; i++) {
        if (strcmp(ring_at(templates, i), template) == 0) {
            return true;
        }
    }
    return template && ring_push(templates, (void *)template);
}

static bool add_module_folder(struct settings *settings, struct ring *templates, const char *folder) {
    if (templates == &settings->lua.cpath) {
        return add_template(settings, templates, folder, "?.so");
    }
    return add_template(settings, templates, folder, "?.lua") &&
           add_template(settings, templates, folder, "?/init.lua");
}

moonq_code read_executable(struct reader *reader, const struct node *node, void *target) {
    struct slice text;
    moonq_code code = read_text(reader, node, &text);
    if (code || !strchr(text.data, '/')) {
        return code ? code : read_name(reader, node, target);
    }
    const char **path = target;
    code = read_path(reader, node, path);
    if (!code && !(*path = paths_copy(reader->settings, slice_of(*path), paths_real))) {
        return error_no_memory(reader->error);
    }
    return code;
}

moonq_code read_module_path(struct reader *reader, const struct node *node, void *target) {
    const char *path = "";
    moonq_code code = read_path(reader, node, &path);
    if (code) {
        return code;
    }
    bool added = strchr(path, '?') ? add_template(reader->settings, target, "", path)
                                   : add_module_folder(reader->settings, target, path);
    return added ? MOONQ_OK : error_no_memory(reader->error);
}

/* The folder keeps the name that it was given, so that a reload tries and watches its modules in the next release. If
 * the script itself is a link, they lie beside its target. NULL without memory. */
static const char *find_folder_of(struct settings *settings, const struct script_source *script) {
    const char *location = paths_copy(settings, slice_of(script->name), paths_real);
    if (!location) {
        return NULL;
    }
    const char *path = strcmp(location, script->real_path) == 0 ? script->name : script->real_path;
    return arena_copy(&settings->arena, paths_folder_of(slice_of(path)));
}

moonq_code scripts_add_module_paths(struct settings *settings, moonq_error *error) {
    for (size_t i = 0; i < settings->scripts.count; i++) {
        const struct script_source *script = ring_at(&settings->scripts, i);
        if (!script->real_path) {
            continue;
        }
        const char *folder = find_folder_of(settings, script);
        /* Lua's own path has the working directory, which is taken for the project's if a script is named from it. */
        bool is_relative = script->name[0] != '/';
        if (!folder || (is_relative && !paths_resolve_folder(settings, slice_of(""), true)) ||
            !add_module_folder(settings, &settings->lua.path, folder)) {
            return error_no_memory(error);
        }
    }
    return MOONQ_OK;
}
