/* The store that keeps jobs in one SQLite file, which the processes of one machine can share.
 *
 * This folder has the I/O thread's loop and the operations. Below it, rules/ has the rules between jobs, jobs/ the rows
 * and states of jobs, and db/ the connection and the locks. The tables are in format_1.sql and format_2.sql; a new
 * format is one more script in the list of db/file.c. */
#ifndef MOONQ_STORE_SQLITE_SQLITE_H
#define MOONQ_STORE_SQLITE_SQLITE_H

#include "store/store.h"

/* Creates the file if need be. Blocks. */
moonq_code sqlite_store_open(const struct store_setup *setup, struct store **store, moonq_error *error);

#endif
