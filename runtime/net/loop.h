/* The event loop of a store's I/O thread, on libevent. It drives the connections of conn.h. */
#ifndef MOONQ_NET_LOOP_H
#define MOONQ_NET_LOOP_H

#include "base/error.h"

struct loop;
struct event_base;

moonq_code loop_open(struct loop **loop, moonq_error *error);
/* The loop's connections must have been freed. Accepts NULL. */
void loop_close(struct loop *loop);

/* Runs one iteration: waits for an event, at most until this monotonic OS time, and handles it. */
void loop_turn(struct loop *loop, int64_t until_ns);
/* Ends the current or the next loop_turn. Any thread may call it, and repeated calls make only one system call. */
void loop_wake(struct loop *loop);

/* For the other files of this folder. */
struct event_base *loop_base(const struct loop *loop);
struct timeval loop_duration(int64_t duration_ns);

#endif
