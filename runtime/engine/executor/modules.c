#include "engine/executor/modules.h"

#include "core/paths.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* A configuration may lie in any folder, such as one with a million images. The first two are for each folder tree. */
enum { MOST_FOLDERS = 1000, MOST_ENTRIES = 20000, MOST_FILES = 2000, MOST_BYTES = 16 << 20 };

static bool is_lua_file(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && strcmp(extension, ".lua") == 0;
}

static bool is_copied(struct generation *generation, const char *real_path) {
    struct blob *blob = blob_map_acquire(&generation->modules, real_path);
    blob_release(blob);
    return blob != NULL;
}

static moonq_code copy_file(struct generation *generation, const char *real_path, moonq_error *error) {
    struct buffer text = {0};
    moonq_code code = buffer_read_file(&text, real_path, LARGEST_SCRIPT, error);
    if (code) {
        error_prefix(error, "%s ", real_path);
    } else if (!blob_map_put(&generation->modules, real_path, buffer_slice(&text), BLOB_KEEP_FIRST)) {
        code = error_no_memory(error);
    }
    buffer_free(&text);
    return code;
}

/* ---- Copying ahead ---- */

struct scan {
    struct generation *generation;
    struct watch_list *watch_list;
    const struct attempt *attempt;
    size_t files;
    size_t bytes;
    bool has_left_out;

    const struct resolved_folder *root;
    dev_t device;
    struct buffer folders; /* terminated paths below the root, each empty or ending in a slash */
    size_t folder_count;
    size_t entry_count;
};

static void scan_file(struct scan *scan, const char *folder, const char *name, size_t size) {
    struct buffer watched = {0};
    struct buffer real = {0};
    buffer_format(&watched, "%s%s%s", scan->root->name, folder, name);
    if (!buffer_text(&watched) || !paths_real(scan->generation->settings, buffer_slice(&watched), &real)) {
        scan->has_left_out = true;
    } else if (!is_copied(scan->generation, real.data)) {
        bool fits = scan->files < MOST_FILES && size <= MOST_BYTES - scan->bytes;
        if (fits) {
            scan->files++;
            scan->bytes += size;
            watch_list_add(scan->watch_list, watched.data);
        }
        scan->has_left_out |= !fits || copy_file(scan->generation, real.data, NULL);
    }
    buffer_free(&watched);
    buffer_free(&real);
}

/* No module's name leads into a folder with a dot in its own. Other file systems, such as /proc, are left alone. */
static void scan_entry(struct scan *scan, DIR *stream, const char *folder, const struct dirent *entry) {
    const char *name = entry->d_name;
    bool may_be_module = is_lua_file(name) && name[0] != '.';
    bool may_be_folder = !strchr(name, '.') && entry->d_type != DT_REG;
    struct stat status;
    if (!(may_be_module || may_be_folder) || fstatat(dirfd(stream), name, &status, AT_NO_AUTOMOUNT) != 0) {
        return;
    }
    if (may_be_module && S_ISREG(status.st_mode)) {
        scan_file(scan, folder, name, (size_t)status.st_size);
    } else if (may_be_folder && S_ISDIR(status.st_mode)) {
        bool fits = status.st_dev == scan->device && scan->folder_count < MOST_FOLDERS;
        if (fits) {
            scan->folder_count++;
            buffer_format(&scan->folders, "%s%s/%c", folder, name, '\0');
        }
        scan->has_left_out |= !fits;
    }
}

static bool may_go_on(struct scan *scan) {
    bool may = scan->entry_count < MOST_ENTRIES && attempt_stop_state(scan->attempt).reason == STOP_NONE;
    scan->has_left_out |= !may;
    return may;
}

/* The folder's path is copied, because the list that holds it grows meanwhile. */
static void scan_folder(struct scan *scan, size_t offset) {
    struct buffer path = {0};
    buffer_format(&path, "%s%s", scan->root->real, scan->folders.data + offset);
    DIR *stream = buffer_text(&path) ? opendir(path.data) : NULL;
    scan->has_left_out |= !stream;
    for (const struct dirent *entry; stream && may_go_on(scan) && (entry = readdir(stream));) {
        scan->entry_count++;
        scan_entry(scan, stream, path.data + strlen(scan->root->real), entry);
    }
    if (stream) {
        closedir(stream);
    }
    buffer_free(&path);
}

/* Breadth first, so that the limits leave out only what lies deepest. */
static void scan_tree(struct scan *scan, const struct resolved_folder *root) {
    struct stat status = {0};
    scan->has_left_out |= stat(root->real, &status) != 0;
    scan->root = root;
    scan->device = status.st_dev;
    scan->folder_count = 0;
    scan->entry_count = 0;
    buffer_append_byte(&scan->folders, '\0');
    for (size_t offset = 0; offset < scan->folders.size && may_go_on(scan);) {
        scan_folder(scan, offset);
        offset += strlen(scan->folders.data + offset) + 1;
    }
    scan->has_left_out |= scan->folders.failed;
    buffer_free(&scan->folders);
}

void modules_copy(struct generation *generation, struct watch_list *watch_list, const struct attempt *attempt) {
    struct scan scan = {.generation = generation, .watch_list = watch_list, .attempt = attempt};
    for (const struct resolved_folder *folder = generation->settings->folders; folder; folder = folder->next) {
        if (folder->holds_modules) {
            scan_tree(&scan, folder);
        }
    }
    atomic_store(&generation->has_every_module, !scan.has_left_out);
}

/* ---- Requiring ---- */

static bool would_have_been_copied(const struct generation *generation, const char *real_path) {
    bool is_within = false;
    for (const struct resolved_folder *folder = generation->settings->folders; folder; folder = folder->next) {
        is_within |= folder->holds_modules && paths_is_within(real_path, folder->real);
    }
    return is_within && is_lua_file(real_path) && atomic_load(&generation->has_every_module);
}

static bool belongs_to_later_generation(const struct generation *generation, const struct stat *status) {
    int64_t changed_ns = status->st_ctim.tv_sec * MOONQ_SECOND + status->st_ctim.tv_nsec;
    return atomic_load(&generation->is_replaced) && changed_ns > generation->read_at_ns;
}

static moonq_code copy_late(struct generation *generation, const char *real_path, moonq_error *error) {
    struct stat status;
    if (access(real_path, R_OK) != 0 || stat(real_path, &status) != 0) {
        return MOONQ_NOT_FOUND;
    }
    if (!belongs_to_later_generation(generation, &status)) {
        return copy_file(generation, real_path, error);
    }
    if (would_have_been_copied(generation, real_path)) {
        return MOONQ_NOT_FOUND;
    }
    return error_set(error, MOONQ_CONFLICT, "%s has changed, and this job runs the code from before the reload",
                     real_path);
}

static moonq_code append_module(struct generation *generation, const char *real_path, struct buffer *text,
                                moonq_error *error) {
    struct blob *blob;
    while (!(blob = blob_map_acquire(&generation->modules, real_path))) {
        moonq_code code = copy_late(generation, real_path, error);
        if (code) {
            return code;
        }
    }
    buffer_append(text, blob->bytes, blob->size);
    blob_release(blob);
    return text->failed ? error_no_memory(error) : MOONQ_OK;
}

/* A path that holds no file is watched only while the scripts load, because a task could ask for any number of them. */
static void watch_module(const struct instance_setup *setup, const char *path) {
    struct buffer absolute = {0};
    if (paths_absolute(setup->generation->settings, slice_of(path), &absolute) &&
        (!setup->attempt->job || access(absolute.data, F_OK) == 0)) {
        watch_list_add(setup->watch_list, absolute.data);
    }
    buffer_free(&absolute);
}

moonq_code modules_read(const struct instance_setup *setup, const char *path, struct buffer *text, moonq_error *error) {
    struct generation *generation = setup->generation;
    watch_module(setup, path);
    struct buffer real = {0};
    moonq_code code = paths_real(generation->settings, slice_of(path), &real)
                          ? append_module(generation, real.data, text, error)
                          : error_no_memory(error);
    buffer_free(&real);
    if (!code && !blob_map_put(&generation->required_modules, path, slice_of(NULL), BLOB_KEEP_FIRST)) {
        code = error_no_memory(error);
    }
    if (code == MOONQ_UNAVAILABLE || code == MOONQ_NO_MEMORY) {
        atomic_store(&generation->hit_resource_limit, true);
    }
    return code;
}

void modules_forget(const struct instance_setup *setup, const char *path) {
    struct generation *generation = setup->generation;
    struct buffer real = {0};
    if (paths_real(generation->settings, slice_of(path), &real)) {
        blob_map_remove(&generation->modules, real.data);
    }
    blob_map_remove(&generation->required_modules, path);
    buffer_free(&real);
}
