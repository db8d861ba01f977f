/* The executor that runs tasks in a LuaJIT state on the worker's own thread. */
#ifndef MOONQ_EXEC_LUA_EXECUTOR_H
#define MOONQ_EXEC_LUA_EXECUTOR_H

#include "engine/executor/executor.h"

extern const struct executor LUA_EXECUTOR;

#endif
