/* A stream to a server, over TCP, TLS or a Unix socket. No call blocks; the link makes progress as its loop turns. Its
 * thread must be deaf to SIGPIPE. */
#ifndef MOONQ_NET_LINK_H
#define MOONQ_NET_LINK_H

#include "net/loop.h"
#include "net/tls.h"

struct link;

/* Begins to connect, trying each of the host's addresses. `tls` may be NULL. Returns NULL without memory. */
struct link *link_dial(struct loop *loop, const struct address *address, const struct tls *tls, int64_t patience_ns);
/* Accepts NULL. */
void link_free(struct link *link);

bool link_is_open(const struct link *link);
/* NULL until it has broken, which is for good. The code is MOONQ_INVALID if dialling again is unlikely to help. */
const moonq_error *link_failure(const struct link *link);

/* Whether it has broken because the server kept it waiting. */
bool link_was_silent(const struct link *link);

/* For a server that does not keep to its protocol. */
void link_break(struct link *link, const char *reason);

/* The link must have been open. */
void link_send(struct link *link, struct slice bytes);
/* The next of the bytes that have come, which may be none, and which stay until they are consumed. */
struct slice link_peek(struct link *link);
void link_consume(struct link *link, size_t size);

/* While an answer is expected, the link breaks if no byte moves either way for as long as its patience. */
void link_expect_answer(struct link *link, bool is_expected);
/* For the waits that begin from now on. */
void link_set_patience(struct link *link, int64_t patience_ns);

/* How long to wait before dialling again: from 10 ms up to a second, with jitter so that processes spread out. */
int64_t link_redial_wait_ns(unsigned failures);

#endif
