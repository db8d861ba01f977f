#include "core/watch_list.h"

#include "base/text.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

struct mark {
    const char *path;
    uint64_t look;
};

struct survey {
    bool renews;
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

static uint64_t look_of_folder(const char *folder) {
    struct dirent **entries = NULL;
    int count = folder_scan_scripts(folder, &entries);
    uint64_t look = 1;
    for (int i = 0; i < count; i++) {
        look += text_hash(slice_of(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return look;
}

static uint64_t look_of(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) {
        return 0;
    }
    if (S_ISDIR(status.st_mode)) {
        return look_of_folder(path);
    }
    char traits[96];
    snprintf(traits, sizeof traits, "%ju %jd %jd.%ld", (uintmax_t)status.st_ino, (intmax_t)status.st_size,
             (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return text_hash(slice_of(traits));
}

static void add_mark(struct watch_list *watch_list, const char *path) {
    size_t path_size = strlen(path) + 1;
    struct mark *mark = malloc(sizeof *mark + path_size);
    if (!mark) {
        return;
    }
    *mark = (struct mark){memcpy(mark + 1, path, path_size), look_of(path)};
    if (!name_table_set(&watch_list->paths, NULL, mark->path, mark)) {
        free(mark);
    }
}

void watch_list_add(struct watch_list *watch_list, const char *path) {
    lock_acquire(&watch_list->lock);
    if (!name_table_get(&watch_list->paths, NULL, path)) {
        add_mark(watch_list, path);
    }
    lock_release(&watch_list->lock);
}

static void visit(void *value, void *context) {
    struct survey *survey = context;
    struct mark *mark = value;
    uint64_t look = look_of(mark->path);
    survey->changed |= look != mark->look;
    if (survey->renews) {
        mark->look = look;
    }
}

static bool take_survey(struct watch_list *watch_list, struct survey survey) {
    lock_acquire(&watch_list->lock);
    name_table_visit(&watch_list->paths, visit, &survey);
    lock_release(&watch_list->lock);
    return survey.changed;
}

bool watch_list_has_changed(struct watch_list *watch_list) {
    return take_survey(watch_list, (struct survey){.renews = false});
}

void watch_list_refresh(struct watch_list *watch_list) {
    take_survey(watch_list, (struct survey){.renews = true});
}

void watch_list_close(struct watch_list *watch_list) {
    name_table_close(&watch_list->paths, free);
}
