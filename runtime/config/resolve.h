/* From a configuration's sources to settings. */
#ifndef MOONQ_CONFIG_RESOLVE_H
#define MOONQ_CONFIG_RESOLVE_H

#include "core/config.h"
#include "core/watch_list.h"

/* Reads the sources in order, and the scripts that they name. Every path that it tries goes into the footprint. */
moonq_code config_resolve(const moonq_config *config, struct watch_list *watch_list, struct settings **settings,
                          moonq_error *error);

#endif
