/* Process 1 of a container becomes the parent of every orphan there, and must reap them. */
#ifndef MOONQ_CLI_REAPER_H
#define MOONQ_CLI_REAPER_H

/* Runs `command` on a new thread, and exits with its status. The main thread, which must be the caller and the only
 * thread so far, reaps orphans meanwhile. Returns a status only if it cannot start the thread. */
int reaper_run(int (*command)(int count, char **words), int count, char **words);

#endif
