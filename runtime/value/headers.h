/* A look at the headers in MessagePack, before it is unpacked. */
#ifndef MOONQ_VALUE_HEADERS_H
#define MOONQ_VALUE_HEADERS_H

#include "base/buffer.h"

/* Whether its arrays and maps promise more items than its bytes could hold. msgpack-c allocates what a header promises,
 * which five bytes can make 256GiB. Only a count of 32 bits is sure to be noticed. */
bool value_is_truncated(struct slice bytes);

#endif
