/* Detects that a file has changed without reading it. A stamp is a hash of the file's identity, size and change time.
 */
#ifndef MOONQ_OS_FILE_STAMP_H
#define MOONQ_OS_FILE_STAMP_H

#include <stdint.h>
#include <sys/stat.h>

/* The stamp of the file that `status` describes. Two writes within one tick of the file system's clock can leave the
 * same stamp. */
uint64_t file_stamp_of(const struct stat *status);

/* A stamp for caching a file's contents: take it before reading the file. It cannot miss a write, because a file that
 * changed a moment ago gets a different stamp at each call. Returns 0 for NULL and for a path that does not exist. */
uint64_t file_stamp(const char *path);

#endif
