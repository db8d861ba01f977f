/* A first-in, first-out queue of requests, linked through their `next`. A request is in one queue at most. */
#ifndef MOONQ_STORE_REQUEST_QUEUE_H
#define MOONQ_STORE_REQUEST_QUEUE_H

#include "store/store.h"

/* A zeroed queue is empty. */
struct request_queue {
    struct store_request *first;
    struct store_request *last;
};

/* Moves all of `others` to the back of the queue. */
static inline void request_queue_append(struct request_queue *queue, struct request_queue *others) {
    if (others->first) {
        *(queue->first ? &queue->last->next : &queue->first) = others->first;
        queue->last = others->last;
    }
    *others = (struct request_queue){0};
}

/* Moves all of `others` to the front of the queue. */
static inline void request_queue_prepend(struct request_queue *queue, struct request_queue *others) {
    request_queue_append(others, queue);
    request_queue_append(queue, others);
}

static inline void request_queue_push(struct request_queue *queue, struct store_request *request) {
    request->next = NULL;
    request_queue_append(queue, &(struct request_queue){request, request});
}

static inline void request_queue_push_front(struct request_queue *queue, struct store_request *request) {
    request->next = NULL;
    request_queue_prepend(queue, &(struct request_queue){request, request});
}

/* The queue must not be empty. */
static inline struct store_request *request_queue_pop(struct request_queue *queue) {
    struct store_request *request = queue->first;
    queue->first = request->next;
    return request;
}

#endif
