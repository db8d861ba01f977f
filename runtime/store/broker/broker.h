/* The broker adapter makes a store out of anything that has the methods of moonq_store.h: RocketMQ, or a host's custom
 * store. Each job travels as a message that carries all that is known about the job. The adapter's parts, lowest first,
 * are declared in state.h, envelope.h, deliveries.h and serve.h. */
#ifndef MOONQ_STORE_BROKER_BROKER_H
#define MOONQ_STORE_BROKER_BROKER_H

#include "moonq_store.h"
#include "store/store.h"

/* The features that a store with these methods lacks, as in store/features.h. */
unsigned broker_lacks(const moonq_store_methods *methods);

/* Starts the I/O thread, which makes every call to the methods. Blocks until their `open` has returned. */
moonq_code broker_open(const struct store_setup *setup, const moonq_store_methods *methods, void *user,
                       struct store **store, moonq_error *error);

#endif
