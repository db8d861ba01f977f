/* The courier makes a store of anything that has the methods of moonq_store.h. Each job travels as a message, and all
 * that is known about it travels along. */
#ifndef MOONQ_STORE_BROKER_BROKER_H
#define MOONQ_STORE_BROKER_BROKER_H

#include "moonq_store.h"
#include "store/store.h"

/* The features that such a store lacks. */
unsigned broker_lacks(const moonq_store_methods *methods);

/* Blocks. */
moonq_code broker_open(const struct store_setup *setup, const moonq_store_methods *methods, void *user,
                       struct store **store, moonq_error *error);

#endif
