/* A stream to a server, over TCP, TLS or a Unix socket. No call blocks; the link makes progress as its loop turns. Its
 * thread must be deaf to SIGPIPE. */
#ifndef MOONQ_NET_CONN_H
#define MOONQ_NET_CONN_H

#include "net/loop.h"
#include "net/tls.h"

struct conn;

/* Begins to connect, trying each of the host's addresses. `tls` may be NULL. Returns NULL without memory. */
struct conn *conn_connect(struct loop *loop, const struct address *address, const struct tls *tls, int64_t patience_ns);
/* Accepts NULL. */
void conn_free(struct conn *conn);

bool conn_is_open(const struct conn *conn);
/* NULL until it has broken, which is for good. The code is MOONQ_INVALID if dialling again is unlikely to help. */
const moonq_error *conn_failure(const struct conn *conn);

/* Whether it has broken because the server kept it waiting. */
bool conn_timed_out(const struct conn *conn);

/* For a server that does not keep to its protocol. */
void conn_break(struct conn *conn, const char *reason);

/* The link must have been open. */
void conn_send(struct conn *conn, struct slice bytes);
/* The next of the bytes that have come, which may be none, and which stay until they are consumed. */
struct slice conn_peek(struct conn *conn);
void conn_consume(struct conn *conn, size_t size);

/* While an answer is expected, the link breaks if no byte moves either way for as long as its patience. */
void conn_expect_answer(struct conn *conn, bool is_expected);
/* For the waits that begin from now on. */
void conn_set_timeout(struct conn *conn, int64_t patience_ns);

/* How long to wait before dialling again: from 10 ms up to a second, with jitter so that processes spread out. */
int64_t conn_reconnect_delay_ns(unsigned failures);

#endif
