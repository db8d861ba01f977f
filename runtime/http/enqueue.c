/* POST /v1/jobs. */
#include "http/state.h"
#include "value/json_iter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ENTRIES = 10000, LONGEST_KEY = 255 };

static const int64_t LONGEST_WAIT_NS = 600 * MOONQ_SECOND;

/* `number` counts from 1, so a lone job repeats an array of one. */
static moonq_code read_entry(struct call *call, moonq_value entry, size_t number, moonq_request *request) {
    if (!items_open(&(struct items){0}, entry, '{')) {
        return call_refuse(call, 0, MOONQ_INVALID, "a job is a JSON object such as {\"task\": \"greet\"}");
    }
    moonq_code code = moonq_request_read(request, entry, &call->error);
    if (code || !call->headers[HEADER_IDEMPOTENCY_KEY]) {
        return code;
    }
    char key[LONGEST_KEY + sizeof "10000 "];
    snprintf(key, sizeof key, "%zu %s", number, call->headers[HEADER_IDEMPOTENCY_KEY]);
    code = moonq_request_set_idempotency_key(request, call->runtime, key, call->server->setup.idempotency_ns,
                                             &call->error);
    return code == MOONQ_UNSUPPORTED ? call_blame(call, "Idempotency-Key") : code;
}

/* After a lost reply the ids go with the error, so that the jobs can be sent again. */
static moonq_code answer(struct call *call, moonq_code code, char (*ids)[MOONQ_ID_SIZE], size_t count, bool is_array) {
    if (code == MOONQ_UNKNOWN) {
        bytes_format(&call->output, "\"ids\":[");
        for (size_t i = 0; i < count; i++) {
            bytes_format(&call->output, "%s\"%s\"", i > 0 ? "," : "", ids[i]);
        }
        bytes_format(&call->output, "],");
    } else if (!code) {
        call->status = HTTP_CREATED;
        bytes_append(&call->output, "[", is_array);
        for (size_t i = 0; i < count; i++) {
            bytes_format(&call->output, "%s{\"id\":\"%s\"}", i > 0 ? "," : "", ids[i]);
        }
        bytes_append(&call->output, "]", is_array);
    }
    return code;
}

/* The loop does the waiting. */
static moonq_code submit(struct call *call, moonq_request *request) {
    moonq_request_reject_when_unavailable(request);
    moonq_code code = moonq_submit(call->runtime, request, NULL, NULL, &call->future, &call->error);
    if (code || !(code = moonq_future_wait_stored(call->future, &call->error))) {
        call->status = code ? 0 : HTTP_CREATED;
        return code;
    }
    char id[MOONQ_ID_SIZE];
    moonq_future_id(call->future, id);
    return answer(call, code, &id, 1, false);
}

static moonq_code enqueue_one(struct call *call) {
    char id[MOONQ_ID_SIZE];
    moonq_request *request = moonq_request_new();
    moonq_code code = request ? read_entry(call, call->body, 1, request) : call_lack_memory(call);
    if (!code && call->wait_ns > 0) {
        code = submit(call, request);
    } else if (!code) {
        code = answer(call, moonq_enqueue(call->runtime, request, id, &call->error), &id, 1, false);
    }
    moonq_request_free(request);
    return code;
}

static moonq_code count_entries(struct call *call, struct items entries, size_t *count) {
    for (moonq_value entry; *count <= MOST_ENTRIES && items_next(&entries, &entry);) {
        ++*count;
    }
    if (*count > MOST_ENTRIES) {
        return call_refuse(call, HTTP_ENTITYTOOLARGE, MOONQ_INVALID, "an array may have at most %d jobs", MOST_ENTRIES);
    }
    if (entries.is_broken) {
        return call_refuse(call, 0, MOONQ_INVALID, "invalid JSON: the body does not end where its array does");
    }
    if (call->wait_ns > 0) {
        return call_refuse(call, 0, MOONQ_INVALID, "wait goes with one job, not with an array");
    }
    return *count > 1 ? moonq_store_supports(call->runtime, "all_or_none", &call->error) : MOONQ_OK;
}

static moonq_code read_entries(struct call *call, struct items entries, moonq_request **requests) {
    moonq_value entry;
    for (size_t number = 1; items_next(&entries, &entry); number++) {
        moonq_request *request = requests[number - 1] = moonq_request_new();
        if (request ? read_entry(call, entry, number, request) : call_lack_memory(call)) {
            char place[32];
            snprintf(place, sizeof place, "entry %zu", number);
            return call_blame(call, place);
        }
    }
    return MOONQ_OK;
}

static moonq_code enqueue_many(struct call *call, struct items entries) {
    size_t count = 0;
    moonq_code code = count_entries(call, entries, &count);
    if (code) {
        return code;
    }
    moonq_request **requests = calloc(count + 1, sizeof(moonq_request *));
    char(*ids)[MOONQ_ID_SIZE] = calloc(count + 1, sizeof *ids);
    /* Once the jobs are stored, it is too late to run out of memory. */
    bool has_room = bytes_reserve(&call->output, (count + 1) * (sizeof "{\"id\":\"\"}," + MOONQ_ID_SIZE));
    code = requests && ids && has_room ? read_entries(call, entries, requests) : call_lack_memory(call);
    if (!code) {
        code = moonq_enqueue_many(call->runtime, (const moonq_request *const *)requests, count, ids, &call->error);
        answer(call, code, ids, count, true);
    }
    for (size_t i = 0; requests && i < count; i++) {
        moonq_request_free(requests[i]);
    }
    free(requests);
    free(ids);
    return code;
}

static moonq_code read_wishes(struct call *call) {
    const char *key = call->headers[HEADER_IDEMPOTENCY_KEY];
    const char *wait = parameter_text(call, "wait");
    if (key && (key[0] == '\0' || strlen(key) > LONGEST_KEY)) {
        return call_refuse(call, 0, MOONQ_INVALID, "an Idempotency-Key has from 1 to %d bytes", LONGEST_KEY);
    }
    if (wait && moonq_parse_duration(wait, &call->wait_ns, &call->error)) {
        return call_blame(call, "wait");
    }
    if (call->wait_ns > LONGEST_WAIT_NS) {
        return call_refuse(call, 0, MOONQ_INVALID, "wait can be 10m at most");
    }
    return call->wait_ns > 0 ? moonq_store_supports(call->runtime, "results", &call->error) : MOONQ_OK;
}

/* The library has no code of its own for that. Only the start of a message is free of the caller's text. */
static bool blames_payload_size(const char *message) {
    static const char START[] = "payload takes ";
    const char *after_entry = strncmp(message, "entry ", strlen("entry ")) == 0 ? strstr(message, ": ") : NULL;
    return strncmp(after_entry ? after_entry + 2 : message, START, strlen(START)) == 0;
}

moonq_code handle_enqueue(struct call *call) {
    struct items entries;
    moonq_code code = read_wishes(call);
    if (!code) {
        code = items_open(&entries, call->body, '[') ? enqueue_many(call, entries) : enqueue_one(call);
    }
    if (code == MOONQ_INVALID && blames_payload_size(call->error.message)) {
        call->status = HTTP_ENTITYTOOLARGE;
    }
    /* It is a job in `after` that is missing, and not the route. */
    call->status = code == MOONQ_NOT_FOUND ? HTTP_BADREQUEST : call->status;
    return code;
}
