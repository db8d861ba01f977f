/* Writing to standard error without blocking on it. What the reader does not take at once is queued in order, and is
 * written by a thread that lives only as long as the queue is not empty. Any thread may call these.
 *
 * The log's entries come here through log/log_queue.h, which belongs to one runtime. This queue belongs to the
 * process: it also carries the command's messages and what tasks write to `stderr`, and it gives way to signals. */
#ifndef MOONQ_CLI_TERMINAL_STDERR_QUEUE_H
#define MOONQ_CLI_TERMINAL_STDERR_QUEUE_H

#include <stdbool.h>
#include <sys/uio.h>

/* Copies the parts, as one write. It never waits. If the queue is full, a message that `may_be_dropped` is counted
 * instead, and the count is written in its place. */
void stderr_queue_push(const struct iovec *parts, int count, bool may_be_dropped);

/* Like a push, but only if nothing is queued and the reader takes at least the start at once. Returns whether it has.
 */
bool stderr_queue_try_push(const struct iovec *parts, int count);

/* If standard error is a pipe or a socket, makes `stderr` write through the queue, and `stdout` too if it has the same
 * reader. A task that blocked in a stream would hold its lock, for which other tasks wait beyond any timeout. Call it
 * once, before any thread starts. Without memory the streams stay as they are. */
void stderr_queue_capture_streams(void);

bool stderr_queue_is_empty(void);

/* Waits for what has been pushed, for a second at most, or longer if the queue is full. It hardly waits for a reader
 * that has stalled, or after SIGINT or SIGTERM. */
void stderr_queue_wait_briefly(void);

/* Waits for what has been pushed for as long as that takes, or until stderr_queue_stop_blocking has been called. */
void stderr_queue_block(void);
/* Call it before closing the runtime, so that the rest of the log is written at exit, where a signal can cut the wait
 * short. */
void stderr_queue_stop_blocking(void);

/* Waits while the reader keeps reading, but only a few seconds after SIGINT or SIGTERM. It also runs at exit. */
void stderr_queue_flush(void);

#endif
