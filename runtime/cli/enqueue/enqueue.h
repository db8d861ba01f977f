/* moonq enqueue, into a store or to a server. Both return the exit status. */
#ifndef MOONQ_CLI_ENQUEUE_ENQUEUE_H
#define MOONQ_CLI_ENQUEUE_ENQUEUE_H

#include "cli/client/remote.h"
#include "cli/options/arguments.h"

int enqueue_locally(const struct arguments *arguments, moonq_runtime *runtime);
int enqueue_remotely(const struct arguments *arguments, struct remote *remote);

#endif
