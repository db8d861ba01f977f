/* The calls that concern the whole process, and no one runtime. */
#include "moonq.h"
#include "os/spawn.h"

void moonq_raise_descriptor_limit(void) {
    spawn_raise_descriptor_limit();
}
