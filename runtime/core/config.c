#include "core/config.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

moonq_code config_add(moonq_config *config, enum source_kind kind, const char *name, struct slice text,
                      moonq_error *error) {
    size_t name_size = strlen(name) + 1;
    struct source *source = calloc(1, sizeof *source + name_size + text.size + 1);
    if (!source || !ring_push(&config->sources, source)) {
        free(source);
        return error_no_memory(error);
    }
    char *own_name = memcpy(source + 1, name, name_size);
    *source = (struct source){kind, own_name, {own_name + name_size, text.size}};
    if (text.size > 0) {
        memcpy(own_name + name_size, text.data, text.size);
    }
    return MOONQ_OK;
}

void config_close(moonq_config *config) {
    while (config->sources.count > 0) {
        free(ring_pop(&config->sources));
    }
    ring_free(&config->sources);
    free(config->working_folder);
    config->working_folder = NULL;
}

/* `folder` may be NULL. */
static moonq_code set_working_folder(moonq_config *config, const char *folder, moonq_error *error) {
    free(config->working_folder);
    config->working_folder = NULL;
    if (!folder) {
        return MOONQ_OK;
    }
    struct buffer text = {0};
    buffer_format(&text, "%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/");
    return buffer_take(&text, &config->working_folder, error);
}

/* A working directory that has been deleted is no mistake while every path is absolute. */
moonq_code config_fix_working_folder(moonq_config *config, moonq_error *error) {
    char *folder = get_current_dir_name();
    if (folder && folder[0] != '/') {
        free(folder);
        folder = getcwd(NULL, 0);
    }
    moonq_code code = folder || errno != ENOMEM ? set_working_folder(config, folder, error) : error_no_memory(error);
    free(folder);
    return code;
}

moonq_code config_copy(const moonq_config *config, moonq_config *copy, moonq_error *error) {
    *copy = (moonq_config){.host = config->host};
    moonq_code code = set_working_folder(copy, config->working_folder, error);
    for (size_t i = 0; i < config->sources.count && !code; i++) {
        const struct source *source = ring_at(&config->sources, i);
        code = config_add(copy, source->kind, source->name, source->text, error);
    }
    if (code) {
        config_close(copy);
    }
    return code;
}

static bool has_native_task(const moonq_config *config, const char *name) {
    for (size_t i = 0; i < config->sources.count; i++) {
        const struct source *source = ring_at(&config->sources, i);
        if (source->kind == SOURCE_NATIVE_TASK && strcmp(source->name, name) == 0) {
            return true;
        }
    }
    return false;
}

moonq_code config_inherit(moonq_config *config, const moonq_config *earlier, moonq_error *error) {
    moonq_code code = set_working_folder(config, earlier->working_folder, error);
    /* The new configuration may bring the first tasks that need a guard. */
    moonq_guard guard = config->host.guard ? config->host.guard : earlier->host.guard;
    config->host = earlier->host;
    config->host.guard = guard;
    for (size_t i = 0; i < earlier->sources.count && !code; i++) {
        const struct source *source = ring_at(&earlier->sources, i);
        if (source->kind == SOURCE_NATIVE_TASK && !has_native_task(config, source->name)) {
            code = config_add(config, source->kind, source->name, source->text, error);
        }
    }
    return code;
}
