/* What a worker and its child say to each other. They are the same version of moonq, so this is no contract.
 *
 * The child greets, and then carries out one order at a time, which it ends with DONE. On the way it makes calls, and
 * the worker answers those that need it with ANSWER. The comments give the fields, and after a colon those that come
 * back. A status is a code and, for a failure, a message. */
#ifndef MOONQ_EXEC_PROCESS_PROTOCOL_H
#define MOONQ_EXEC_PROCESS_PROTOCOL_H

#include "core/decision.h"
#include "core/settings.h"
#include "exec/process/channel.h"

#include <signal.h>

/* The child's descriptors. Its bell is the worker's. */
enum { CHILD_CHANNEL = 3, CHILD_WAKEUP, CHILD_DESCRIPTOR_COUNT };

/* How a child exits if the system refuses it memory or a thread: EX_OSERR. */
enum { CHILD_STATUS_OF_SHORTAGE = 71 };

enum { CHILD_STOP_SIGNAL = SIGURG, SHARED_PIECE_SIZE = 128 * 1024 };

enum message_type {
    GREETING, /* version, id of the thread that runs tasks */
    DONE, /* whether the session is spoiled, whether it is untidy, its size, whether it has touched new memory, and what
             the order gives */
    ANSWER,

    ORDER_LOAD,        /* seed, settings: status, then each task's name and support */
    ORDER_START,       /* : status */
    ORDER_RUN,         /* attempt, id, first due time, task, queue, tag, payload: outcome */
    ORDER_TIDY,        /* : status */
    ORDER_WANTS_RETRY, /* task, attempt, report: status, whether it is wanted */
    ORDER_STOP,        /* : status */
    ORDER_CLOSE,       /* the child exits */

    CALL_LOG, /* level, message, fields */
    CALL_EXCEED_MEMORY,
    CALL_NAME_SUBJECT,  /* script */
    CALL_READ_MODULE,   /* path: status, text */
    CALL_FORGET_MODULE, /* path */

    /* These need a job. */
    CALL_LOOK,         /* whether a shutdown counts: stop reason, time remaining, steady time, whether that is real */
    CALL_NOTE_PROGRAM, /* process id */
    CALL_PROGRESS,     /* fraction, note */
    CALL_BORROW,       /* name: status, serial, size */
    CALL_READ_SHARED,  /* name, offset: a piece */
    CALL_ENQUEUE,      /* task, payload, options: status, id */
    CALL_ENQUEUE_MANY, /* the same for each: status, then each id */
    CALL_READ_INPUTS,  /* : status, inputs */
    CALL_READ_STEP,    /* name: status, value */
    CALL_WRITE_STEP,   /* name, value: status */
    CALL_LEAVE_STEP,   /* name */
    MESSAGE_TYPE_COUNT
};

/* As much of the settings as an executor reads. Taking copies them into settings that were new. */
void protocol_put_settings(struct channel *channel, const struct settings *settings);
bool protocol_take_settings(struct message *message, struct settings *settings);

void protocol_put_id(struct channel *channel, struct job_id id);
struct job_id protocol_take_id(struct message *message);

/* Bytes that must be a value that Lua can hold. */
struct slice protocol_take_value(struct message *message);

/* The report may be NULL, and is taken as that without memory. */
void protocol_put_report(struct channel *channel, const struct job_result *report);
struct job_result *protocol_take_report(struct message *message);

/* Only such as an executor may give. Its report is the caller's even if the message is garbled. */
void protocol_put_outcome(struct channel *channel, const struct outcome *outcome);
struct outcome protocol_take_outcome(struct message *message);

#endif
