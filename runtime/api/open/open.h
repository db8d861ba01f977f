/* This folder assembles a runtime from an engine, a store, the executors and the HTTP server. It lies above http/,
 * which calls the rest of the API. */
#ifndef MOONQ_API_OPEN_OPEN_H
#define MOONQ_API_OPEN_OPEN_H

#include "api/api.h"

/* Opens the store that the settings name, or a memory store if the host has asked to skip the store. */
moonq_code open_configured_store(const struct store_setup *setup, struct store **store, moonq_error *error);

/* Binds the socket for http.listen. Leaves `listener` as it is if this runtime serves no HTTP. */
moonq_code open_listener(const struct settings *settings, int *listener, moonq_error *error);

/* Starts the HTTP server on the engine's listener, if the engine has one. */
moonq_code start_server(moonq_runtime *runtime, moonq_error *error);
/* Stops the HTTP server, if it is running. */
void stop_server(moonq_runtime *runtime);

#endif
