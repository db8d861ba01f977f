/* Creates a worker's Lua state, with moonq's own Lua code loaded into it, and destroys it. */
#ifndef MOONQ_EXEC_LUA_VM_SETUP_H
#define MOONQ_EXEC_LUA_VM_SETUP_H

#include "exec/lua/state/vm.h"

/* `vm` must be zeroed except for its `setup`. Call vm_close even after a failure. */
moonq_code vm_open(struct vm *vm, moonq_error *error);
void vm_close(struct vm *vm);

#endif
