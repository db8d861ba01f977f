/* The store that keeps jobs in Apache RocketMQ 5, through the gRPC port of its proxy. */
#ifndef MOONQ_STORE_ROCKETMQ_ROCKETMQ_H
#define MOONQ_STORE_ROCKETMQ_ROCKETMQ_H

#include "moonq_store.h"

/* Their `open` takes, as its `user`, the struct store_settings. */
extern const moonq_store_methods ROCKETMQ_METHODS;

#endif
