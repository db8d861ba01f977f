/* Parses the URLs of Redis and RocketMQ. No message repeats any part of a URL, because a mistake can put a password
 * anywhere in it. */
#ifndef MOONQ_CONFIG_URL_H
#define MOONQ_CONFIG_URL_H

#include "config/reader.h"

/* A scheme ends at the first of these characters, so that a message that shows a scheme shows no password. */
#define SCHEME_ENDINGS ":@/"

/* `text` must be in the reader's arena, and must begin with a Redis or RocketMQ scheme. */
moonq_code read_server_url(struct reader *reader, const struct node *node, struct slice text, struct server_url *url);

#endif
