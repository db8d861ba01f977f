/* /v1/jobs/ID/graph: the workflow around a job. A job's record names its dependencies. No store keeps a job's
 * dependants for long, so they are searched for among the first jobs of each state. */
#include "core/name_table.h"
#include "http/handlers.h"

#include <stdlib.h>

enum { MOST_NODES = 200, SAMPLE_SIZE = 500, STORED_STATES = MOONQ_STATE_CANCELLED + 1 };

struct node {
    char id[MOONQ_ID_SIZE];
    const moonq_job *job; /* NULL if the store no longer keeps the job */
};

struct graph {
    struct server_request *request;
    struct node nodes[MOST_NODES];
    size_t count;
    size_t explored; /* how many nodes have had their dependencies added */
    struct name_table nodes_by_id;
    const moonq_job *dependants[STORED_STATES * SAMPLE_SIZE];
    size_t dependant_count;
    bool is_truncated;
};

static bool has_node(const struct graph *graph, const char *id) {
    return name_table_get(&graph->nodes_by_id, NULL, id) != NULL;
}

/* Takes ownership of `job`, which may be NULL. */
static void add_node(struct graph *graph, const char id[MOONQ_ID_SIZE], const moonq_job *job) {
    struct node *node = graph->count < MOST_NODES && !has_node(graph, id) ? &graph->nodes[graph->count] : NULL;
    if (node) {
        memcpy(node->id, id, MOONQ_ID_SIZE);
    }
    if (node && name_table_set(&graph->nodes_by_id, NULL, node->id, node)) {
        node->job = job;
        graph->count++;
    } else {
        graph->is_truncated |= !has_node(graph, id);
        moonq_job_release(job);
    }
}

static moonq_code add_dependencies(struct graph *graph) {
    for (; graph->explored < graph->count; graph->explored++) {
        char id[MOONQ_ID_SIZE];
        for (size_t i = 0; !graph->is_truncated && moonq_job_after(graph->nodes[graph->explored].job, i, id); i++) {
            const moonq_job *job = NULL;
            moonq_code code = has_node(graph, id)
                                  ? MOONQ_OK
                                  : moonq_read_job(graph->request->runtime, id, &job, &graph->request->error);
            if (code && code != MOONQ_NOT_FOUND) {
                return code;
            }
            add_node(graph, id, job);
        }
    }
    return MOONQ_OK;
}

static bool depends_on_a_node(const struct graph *graph, const moonq_job *job) {
    char id[MOONQ_ID_SIZE];
    bool found = false;
    for (size_t i = 0; !found && i < MOST_NODES && moonq_job_after(job, i, id); i++) {
        found = has_node(graph, id);
    }
    return found;
}

static void add_dependants(struct graph *graph) {
    for (size_t i = 0; i < graph->dependant_count; i++) {
        if (graph->dependants[i] && depends_on_a_node(graph, graph->dependants[i])) {
            char id[MOONQ_ID_SIZE];
            moonq_job_id(graph->dependants[i], id);
            add_node(graph, id, graph->dependants[i]);
            graph->dependants[i] = NULL;
        }
    }
}

static void collect_dependant(void *context, const moonq_job *job) {
    struct graph *graph = context;
    if (moonq_job_after(job, 0, NULL)) {
        graph->dependants[graph->dependant_count++] = moonq_job_retain(job);
    }
}

static moonq_code build_graph(struct graph *graph) {
    const moonq_job *first = NULL;
    char id[MOONQ_ID_SIZE];
    moonq_code code =
        moonq_read_job(graph->request->runtime, graph->request->path_parameter, &first, &graph->request->error);
    if (code) {
        return code;
    }
    moonq_job_id(first, id);
    add_node(graph, id, first);
    for (int state = 0; state < STORED_STATES && !code; state++) {
        code = sample_take(graph->request, &(struct sample){(moonq_state)state, SAMPLE_SIZE, collect_dependant, graph});
    }
    while (!code && graph->explored < graph->count) {
        code = add_dependencies(graph);
        add_dependants(graph);
    }
    return code;
}

static void write_node(const struct graph *graph, const struct node *node) {
    struct server_request *request = graph->request;
    char id[MOONQ_ID_SIZE];
    size_t written = 0;
    buffer_append_text(&request->output, "{\"after\":[");
    for (size_t i = 0; i < MOST_NODES && moonq_job_after(node->job, i, id); i++) {
        if (has_node(graph, id)) {
            buffer_format(&request->output, "%s\"%s\"", written++ > 0 ? "," : "", id);
        }
    }
    buffer_format(&request->output, "],\"id\":\"%s\",\"state\":", node->id);
    json_append(&request->output, value_text(node->job ? moonq_state_name(moonq_job_state(node->job)) : NULL));
    buffer_append_text(&request->output, ",\"task\":");
    json_append(&request->output, value_text(moonq_job_task(node->job)));
    buffer_append_text(&request->output, "}");
}

moonq_code handle_graph(struct server_request *request) {
    struct graph *graph = calloc(1, sizeof *graph);
    if (!graph) {
        return error_no_memory(&request->error);
    }
    graph->request = request;
    moonq_code code = build_graph(graph);
    if (!code) {
        buffer_format(&request->output, "{\"complete\":%s,\"jobs\":[", graph->is_truncated ? "false" : "true");
        for (size_t i = 0; i < graph->count; i++) {
            buffer_append(&request->output, ",", i > 0);
            write_node(graph, &graph->nodes[i]);
        }
        buffer_append_text(&request->output, "]}");
    }
    name_table_close(&graph->nodes_by_id, NULL);
    for (size_t i = 0; i < graph->count; i++) {
        moonq_job_release(graph->nodes[i].job);
    }
    for (size_t i = 0; i < graph->dependant_count; i++) {
        moonq_job_release(graph->dependants[i]);
    }
    free(graph);
    return code;
}
