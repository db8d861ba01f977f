/* Telling whether a file has changed without reading it. */
#ifndef MOONQ_NET_STAMP_H
#define MOONQ_NET_STAMP_H

#include <stdint.h>

/* A number that differs once the path leads to other contents. Take it before reading the file. It is 0 for NULL and
 * for a path that leads nowhere. */
uint64_t file_stamp(const char *path);

#endif
