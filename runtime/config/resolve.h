/* Reads a configuration's sources (core/config.h) into validated settings (core/settings.h). */
#ifndef MOONQ_CONFIG_RESOLVE_H
#define MOONQ_CONFIG_RESOLVE_H

#include "core/config.h"
#include "core/watch_list.h"

/* Reads the sources in order, so that later ones override earlier ones, and reads the scripts that they name. Every
 * path that it tries is added to `watch_list`. */
moonq_code config_resolve(const moonq_config *config, struct watch_list *watch_list, struct settings **settings,
                          moonq_error *error);

#endif
