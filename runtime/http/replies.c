/* Writing a reply's body, or its error. */
#include "http/state.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

moonq_code call_refuse(struct call *call, int status, moonq_code code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(call->error.message, sizeof call->error.message, format, arguments);
    va_end(arguments);
    call->status = status;
    call->error.code = code;
    return code;
}

moonq_code call_lack_memory(struct call *call) {
    return call_refuse(call, 0, MOONQ_NO_MEMORY, "out of memory");
}

moonq_code call_blame(struct call *call, const char *place) {
    moonq_error error = call->error;
    return call_refuse(call, call->status, error.code, "%s: %s", place, error.message);
}

moonq_code reply_take(struct call *call, moonq_code code, char *text) {
    if (!code) {
        bytes_append(&call->output, text, strlen(text));
    }
    free(text);
    return code;
}

void reply_string(struct call *call, const char *text) {
    char *json = NULL;
    if (text && moonq_convert(moonq_bytes(text, strlen(text)), MOONQ_JSON, &json, NULL, NULL)) {
        call->output.failed = true;
    }
    bytes_format(&call->output, "%s", json ? json : "null");
    free(json);
}

moonq_code reply_job(struct call *call, const moonq_job *job) {
    char *record = NULL;
    moonq_code code = moonq_job_json(job, &record, &call->error);
    return reply_take(call, code, record);
}
