/* The command's exit statuses. After a signal, the status is STATUS_SIGNAL plus the signal's number. */
#ifndef MOONQ_CLI_TERMINAL_STATUS_H
#define MOONQ_CLI_TERMINAL_STATUS_H

enum status { STATUS_OK, STATUS_FAILED, STATUS_USAGE, STATUS_SIGNAL = 128 };

#endif
