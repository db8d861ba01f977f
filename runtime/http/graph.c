/* The workflow around a job. A record names the jobs that it follows. No store keeps the way back for long, so the
 * jobs that follow it are looked for among the first of each state. */
#include "core/name_table.h"
#include "http/sample.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_NODES = 200, SAMPLE_SIZE = 500, STORED_STATES = MOONQ_STATE_CANCELLED + 1 };

/* It begins with its id, so that the id finds it. */
struct node {
    char id[MOONQ_ID_SIZE];
    const moonq_job *job; /* NULL if it is no longer kept */
};

struct graph {
    struct call *call;
    struct node nodes[MOST_NODES];
    size_t count;
    size_t explored;
    struct name_table nodes_by_id;
    const moonq_job *followers[STORED_STATES * SAMPLE_SIZE];
    size_t follower_count;
    bool is_cut;
};

static bool has_node(const struct graph *graph, const char *id) {
    return name_table_get(&graph->nodes_by_id, NULL, id) != NULL;
}

/* Takes the job. */
static void add_node(struct graph *graph, const char id[MOONQ_ID_SIZE], const moonq_job *job) {
    struct node *node = graph->count < MOST_NODES && !has_node(graph, id) ? &graph->nodes[graph->count] : NULL;
    if (node) {
        memcpy(node->id, id, MOONQ_ID_SIZE);
    }
    if (node && name_table_set(&graph->nodes_by_id, NULL, node->id, node)) {
        node->job = job;
        graph->count++;
    } else {
        graph->is_cut |= !has_node(graph, id);
        moonq_job_release(job);
    }
}

static moonq_code add_forerunners(struct graph *graph) {
    for (; graph->explored < graph->count; graph->explored++) {
        char id[MOONQ_ID_SIZE];
        for (size_t i = 0; !graph->is_cut && moonq_job_after(graph->nodes[graph->explored].job, i, id); i++) {
            const moonq_job *job = NULL;
            moonq_code code =
                has_node(graph, id) ? MOONQ_OK : moonq_read_job(graph->call->runtime, id, &job, &graph->call->error);
            if (code && code != MOONQ_NOT_FOUND) {
                return code;
            }
            add_node(graph, id, job);
        }
    }
    return MOONQ_OK;
}

static bool follows_a_node(const struct graph *graph, const moonq_job *job) {
    char id[MOONQ_ID_SIZE];
    bool found = false;
    for (size_t i = 0; !found && i < MOST_NODES && moonq_job_after(job, i, id); i++) {
        found = has_node(graph, id);
    }
    return found;
}

static void add_followers(struct graph *graph) {
    for (size_t i = 0; i < graph->follower_count; i++) {
        if (graph->followers[i] && follows_a_node(graph, graph->followers[i])) {
            char id[MOONQ_ID_SIZE];
            moonq_job_id(graph->followers[i], id);
            add_node(graph, id, graph->followers[i]);
            graph->followers[i] = NULL;
        }
    }
}

static void note_if_follower(void *context, const moonq_job *job) {
    struct graph *graph = context;
    if (moonq_job_after(job, 0, NULL)) {
        graph->followers[graph->follower_count++] = moonq_job_retain(job);
    }
}

static moonq_code grow(struct graph *graph) {
    const moonq_job *first = NULL;
    char id[MOONQ_ID_SIZE];
    moonq_code code = moonq_read_job(graph->call->runtime, graph->call->subject, &first, &graph->call->error);
    if (code) {
        return code;
    }
    moonq_job_id(first, id);
    add_node(graph, id, first);
    for (int state = 0; state < STORED_STATES && !code; state++) {
        code = sample_take(graph->call, &(struct sample){(moonq_state)state, SAMPLE_SIZE, note_if_follower, graph});
    }
    while (!code && graph->explored < graph->count) {
        code = add_forerunners(graph);
        add_followers(graph);
    }
    return code;
}

static void write_node(const struct graph *graph, const struct node *node) {
    struct call *call = graph->call;
    char id[MOONQ_ID_SIZE];
    size_t written = 0;
    bytes_format(&call->output, "{\"after\":[");
    for (size_t i = 0; i < MOST_NODES && moonq_job_after(node->job, i, id); i++) {
        if (has_node(graph, id)) {
            bytes_format(&call->output, "%s\"%s\"", written++ > 0 ? "," : "", id);
        }
    }
    bytes_format(&call->output, "],\"id\":\"%s\",\"state\":", node->id);
    reply_string(call, node->job ? moonq_state_name(moonq_job_state(node->job)) : NULL);
    bytes_format(&call->output, ",\"task\":");
    reply_string(call, moonq_job_task(node->job));
    bytes_format(&call->output, "}");
}

moonq_code handle_graph(struct call *call) {
    struct graph *graph = calloc(1, sizeof *graph);
    if (!graph) {
        return call_lack_memory(call);
    }
    graph->call = call;
    moonq_code code = grow(graph);
    if (!code) {
        bytes_format(&call->output, "{\"complete\":%s,\"jobs\":[", graph->is_cut ? "false" : "true");
        for (size_t i = 0; i < graph->count; i++) {
            bytes_append(&call->output, ",", i > 0);
            write_node(graph, &graph->nodes[i]);
        }
        bytes_format(&call->output, "]}");
    }
    name_table_close(&graph->nodes_by_id, NULL);
    for (size_t i = 0; i < graph->count; i++) {
        moonq_job_release(graph->nodes[i].job);
    }
    for (size_t i = 0; i < graph->follower_count; i++) {
        moonq_job_release(graph->followers[i]);
    }
    free(graph);
    return code;
}
