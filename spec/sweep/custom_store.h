/* A custom store that keeps its messages in static memory, so that they outlast a runtime. Its methods fail at the same
 * points as a library's allocations. Its leases never expire, so a claim that moonq forgets holds its job forever.
 *
 * Call these functions only while no runtime is open, unless they say otherwise. */
#ifndef MOONQ_SPEC_SWEEP_CUSTOM_STORE_H
#define MOONQ_SPEC_SWEEP_CUSTOM_STORE_H

#include "moonq_store.h"

extern const moonq_store_methods CUSTOM_STORE_METHODS;

void custom_store_empty(void);
/* Adds a message, as another producer would. */
void custom_store_add_message(const char *queue, const void *data, size_t size);
/* Counts the messages for which `passes` is true. It gets each message as JSON, or unchanged if that is not
 * MessagePack. */
int custom_store_count(bool (*passes)(const char *message, const char *wanted), const char *wanted);
/* How often claims have been extended since it was emptied. From any thread, at any time. */
int custom_store_extensions(void);

#endif
