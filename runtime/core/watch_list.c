#include "core/watch_list.h"

#include "base/text.h"
#include "os/file_stamp.h"

#include <stdlib.h>

struct watched_path {
    const char *path;
    uint64_t stamp;
};

struct scan {
    bool updates_stamps;
    bool changed;
};

/* Editors leave hidden files beside the ones that they have open. */
static int is_script(const struct dirent *entry) {
    const char *extension = strrchr(entry->d_name, '.');
    return entry->d_name[0] != '.' && extension && strcmp(extension, ".lua") == 0 && entry->d_type != DT_DIR;
}

static int compare_entries(const struct dirent **one, const struct dirent **other) {
    return strcmp((*one)->d_name, (*other)->d_name);
}

int folder_scan_scripts(const char *folder, struct dirent ***entries) {
    return scandir(folder, entries, is_script, compare_entries);
}

static uint64_t stamp_of_folder(const char *folder) {
    struct dirent **entries = NULL;
    int count = folder_scan_scripts(folder, &entries);
    uint64_t stamp = 1;
    for (int i = 0; i < count; i++) {
        stamp += text_hash(slice_of(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return stamp;
}

static uint64_t stamp_of(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return 0;
    }
    return S_ISDIR(status.st_mode) ? stamp_of_folder(path) : file_stamp_of(&status);
}

static void add_path(struct watch_list *watch_list, const char *path) {
    size_t path_size = strlen(path) + 1;
    struct watched_path *watched_path = malloc(sizeof *watched_path + path_size);
    if (!watched_path) {
        return;
    }
    *watched_path = (struct watched_path){memcpy(watched_path + 1, path, path_size), stamp_of(path)};
    if (!name_table_set(&watch_list->paths, NULL, watched_path->path, watched_path)) {
        free(watched_path);
    }
}

void watch_list_add(struct watch_list *watch_list, const char *path) {
    lock_acquire(&watch_list->lock);
    if (!name_table_get(&watch_list->paths, NULL, path)) {
        add_path(watch_list, path);
    }
    lock_release(&watch_list->lock);
}

static void scan_path(void *value, void *context) {
    struct scan *scan = context;
    struct watched_path *watched_path = value;
    uint64_t stamp = stamp_of(watched_path->path);
    scan->changed |= stamp != watched_path->stamp;
    if (scan->updates_stamps) {
        watched_path->stamp = stamp;
    }
}

static bool scan_paths(struct watch_list *watch_list, struct scan scan) {
    lock_acquire(&watch_list->lock);
    name_table_visit(&watch_list->paths, scan_path, &scan);
    lock_release(&watch_list->lock);
    return scan.changed;
}

bool watch_list_has_changed(struct watch_list *watch_list) {
    return scan_paths(watch_list, (struct scan){.updates_stamps = false});
}

void watch_list_refresh(struct watch_list *watch_list) {
    scan_paths(watch_list, (struct scan){.updates_stamps = true});
}

void watch_list_close(struct watch_list *watch_list) {
    name_table_close(&watch_list->paths, free);
}
