/* The runtime's tasks and queues. Each name is stored once and lives as long as the catalog, so a job holds only
 * pointers. Any thread may use it, and lookups take no lock. */
#ifndef MOONQ_CORE_CATALOG_H
#define MOONQ_CORE_CATALOG_H

#include "core/settings.h"
#include "os/sync.h"

enum { CATALOG_BUCKETS = 1024, MOST_TASK_NAMES = 65536 };

/* The index of a queue that a shared store has and this configuration lacks. Its jobs can be seen, but not run. */
#define UNLISTED_QUEUE UINT32_MAX

struct queue {
    char *name;
    uint32_t index; /* also its place in the first settings, or UNLISTED_QUEUE */
    enum isolation isolation;
};

struct task {
    struct task *next;
    uint32_t index;       /* in order of arrival, from 0 */
    _Atomic bool known;   /* jobs may name it */
    _Atomic bool defined; /* by a script or the host, rather than only listed */
    _Atomic bool native;  /* by the host */
    /* What a job gets unless it says otherwise. */
    const struct queue *_Atomic queue;
    _Atomic int32_t priority;
    size_t length;
    char name[];
};

struct catalog {
    struct lock lock; /* for adding */
    struct task *_Atomic buckets[CATALOG_BUCKETS];
    _Atomic uint32_t task_count;
    _Atomic bool accepts_any_task;
    struct queue *queues;
    size_t queue_count;
    struct ring unlisted_queues; /* under `lock` */
};

/* Enters the queues, and at first accepts any task. Close the catalog even after a failure. */
moonq_code catalog_open(struct catalog *catalog, const struct settings *settings, moonq_error *error);
void catalog_close(struct catalog *catalog);

/* Finds or enters a name, without making it known. */
moonq_code catalog_intern(struct catalog *catalog, struct slice name, struct task **task, moonq_error *error);

/* Finds a queue or enters it as an unlisted one. NULL without memory. */
const struct queue *catalog_intern_queue(struct catalog *catalog, const char *name);

/* These refuse an unknown name and suggest the nearest. */
moonq_code catalog_task(struct catalog *catalog, struct slice name, const struct task **task, moonq_error *error);
moonq_code catalog_queue(const struct catalog *catalog, struct slice name, const struct queue **queue,
                         moonq_error *error);

/* The task after `previous`, or with NULL the first, in no useful order. */
struct task *catalog_next(const struct catalog *catalog, const struct task *previous);

#endif
