/* A job's options as they are stored: a MessagePack map of those that are set, apart from its tag and priority. */
#ifndef MOONQ_STORE_PACKING_H
#define MOONQ_STORE_PACKING_H

#include "core/job.h"

/* Appends nothing if the job has no such option. The ids of `after` are the last bytes, ID_BYTES each, so that a
 * store can keep a long list in parts. */
void options_pack(const moonq_job *job, struct buffer *output);

/* Sets what the bytes hold, and leaves the rest of `options` and `constraints` alone. Returns false if they are
 * damaged. The flow points into the zone, which is for the caller to clear. */
bool options_unpack(struct slice bytes, struct catalog *catalog, msgpack_zone *arena, struct job_options *options,
                    struct job_constraints *constraints);

#endif
