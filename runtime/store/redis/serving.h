/* The order in which the Redis store serves requests, and their timeouts. */
#ifndef MOONQ_STORE_REDIS_SERVING_H
#define MOONQ_STORE_REDIS_SERVING_H

#include "store/redis/ops/state.h"

/* The `serve` of struct io_thread_methods. */
int64_t serving_run(struct io_thread *io);
/* The `wait` of struct client. It fails the requests that have timed out, but leaves at least one in `serving`. */
bool serving_wait(struct client *client, int64_t until_ns);
/* The `resume` of struct rpc_listener. */
void serving_resume(struct rpc *rpc, struct shard *shard);

#endif
