/* A request's query. A parameter that was ignored could widen an order, so an unknown or repeated one is refused. */
#include "http/state.h"

#include <stdlib.h>
#include <string.h>

static bool is_among(const char *name, const char *names) {
    size_t length = strlen(name);
    for (const char *space = names; space[0] && space[1]; space = strchr(space + 1, ' ')) {
        if (strcspn(space + 1, " ") == length && strncmp(space + 1, name, length) == 0) {
            return true;
        }
    }
    return false;
}

static moonq_code refuse_name(struct call *call, const char *name) {
    const char *names = call->route->parameters;
    return call_refuse(call, 0, MOONQ_INVALID, "unknown parameter \"%.100s\"; this route takes%s%.*s", name,
                       names[0] ? ":" : " none", names[0] ? (int)strlen(names) - 1 : 0, names);
}

static const char *decode(char *text) {
    for (char *plus = text; (plus = strchr(plus, '+')); plus++) {
        *plus = ' ';
    }
    MHD_http_unescape(text);
    return text;
}

static moonq_code add_parameter(struct call *call, char *pair) {
    char *equals = strchr(pair, '=');
    if (!equals || equals == pair || strstr(pair, "%00")) {
        return call_refuse(call, 0, MOONQ_INVALID, "the query is not a list of NAME=VALUE, joined by &");
    }
    *equals = '\0';
    struct parameter parameter = {decode(pair), decode(equals + 1)};
    if (!is_among(parameter.name, call->route->parameters) || call->parameter_count == MOST_ROUTE_PARAMETERS) {
        return refuse_name(call, parameter.name);
    }
    if (parameter_text(call, parameter.name)) {
        return call_refuse(call, 0, MOONQ_INVALID, "%s may be given only once", parameter.name);
    }
    call->parameters[call->parameter_count++] = parameter;
    return MOONQ_OK;
}

/* Probes and browsers add what they like to the routes that have no list. */
moonq_code parameters_parse(struct call *call, char *query) {
    moonq_code code = MOONQ_OK;
    while (!code && query && query[0] && call->route->parameters) {
        code = add_parameter(call, strsep(&query, "&"));
    }
    return code;
}

const char *parameter_text(const struct call *call, const char *name) {
    for (size_t i = 0; i < call->parameter_count; i++) {
        if (strcmp(call->parameters[i].name, name) == 0) {
            return call->parameters[i].value;
        }
    }
    return NULL;
}

moonq_code parameter_count(struct call *call, const char *name, size_t most, size_t *count) {
    const char *text = parameter_text(call, name);
    if (!text) {
        return MOONQ_OK;
    }
    *count = strtoul(text, NULL, 10);
    return text[strspn(text, "0123456789")] == '\0' && *count >= 1 && *count <= most
               ? MOONQ_OK
               : call_refuse(call, 0, MOONQ_INVALID, "%s is a whole number from 1 to %zu", name, most);
}

moonq_code parameter_boolean(struct call *call, const char *name, bool *truth) {
    const char *text = parameter_text(call, name);
    if (!text) {
        return MOONQ_OK;
    }
    *truth = strcasecmp(text, "true") == 0;
    return *truth || strcasecmp(text, "false") == 0 ? MOONQ_OK
                                                    : call_refuse(call, 0, MOONQ_INVALID, "%s is true or false", name);
}

moonq_code parameters_filter(struct call *call, moonq_filter **filter, size_t *count) {
    static const char *const KEYS[] = {"queue", "task", "tag", "state"};
    *count = 0;
    *filter = moonq_filter_new();
    moonq_code code = *filter ? MOONQ_OK : call_lack_memory(call);
    for (size_t i = 0; !code && i < sizeof KEYS / sizeof *KEYS; i++) {
        const char *value = parameter_text(call, KEYS[i]);
        code = value ? moonq_filter_set(*filter, KEYS[i], value, &call->error) : MOONQ_OK;
        *count += value != NULL;
    }
    return code;
}
