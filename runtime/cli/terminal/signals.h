/* Turns signals into a descriptor to poll, and counts them. */
#ifndef MOONQ_CLI_TERMINAL_SIGNALS_H
#define MOONQ_CLI_TERMINAL_SIGNALS_H

#include <stdbool.h>

/* Makes a write to a closed pipe fail instead of ending the process. */
void signals_survive_broken_pipes(void);

/* Returns a descriptor that becomes readable at each SIGINT or SIGTERM, or -1 with errno. The third signal ends the
 * process at once. */
int signals_watch(void);

/* Makes SIGHUP wake the descriptor too, without counting as a request to stop. */
void signals_watch_hangups(void);
/* Whether a SIGHUP has come since the last call. */
bool signals_take_hangup(void);
/* Counts SIGHUP like SIGINT and SIGTERM. Call this or signals_watch_hangups, not both. */
void signals_stop_at_hangup(void);

/* Empties the descriptor, so that poll blocks again. */
void signals_acknowledge(void);

/* How many of SIGINT and SIGTERM have come, and the number of the first. */
int signals_count(void);
int signals_first(void);

#endif
