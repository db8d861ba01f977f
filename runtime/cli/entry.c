#include "cli/entry.h"

#include "cli/fields.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define RETRY_PREFIX "retry."

static json_t *parse(const char *text, size_t size) {
    size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_t *json = json_loadb(text, size, flags, NULL);
    /* Jansson's integers end at 2^63, and the options read any beyond that as a double. */
    return json ? json : json_loadb(text, size, flags | JSON_DECODE_INT_AS_REAL, NULL);
}

/* The library wraps bytes that are not UTF-8. */
static json_t *from_text(const char *text) {
    char *quoted = NULL;
    size_t size = 0;
    json_t *json =
        moonq_convert(moonq_bytes(text, strlen(text)), MOONQ_JSON, &quoted, &size, NULL) ? NULL : parse(quoted, size);
    free(quoted);
    return json;
}

static json_t *from_setting(const struct setting *setting) {
    const char *key = setting->key;
    if (strcmp(key, "priority") == 0 || strcmp(key, RETRY_PREFIX "count") == 0) {
        return json_integer((json_int_t)strtod(setting->value, NULL));
    }
    if (strcmp(key, RETRY_PREFIX "factor") == 0) {
        return json_real(strtod(setting->value, NULL));
    }
    bool is_switch = strcmp(key, "replace") == 0 || strcmp(key, RETRY_PREFIX "jitter") == 0;
    return is_switch ? json_true() : from_text(setting->value);
}

static bool has(const json_t *object, const char *key) {
    return json_object_get(object, key) && !json_is_null(json_object_get(object, key));
}

/* A line's own options win, and `delay` and `at` count as one. */
static bool add_setting(json_t *entry, const struct setting *setting) {
    const char *key = setting->key;
    json_t *object = entry;
    if (strncmp(key, RETRY_PREFIX, strlen(RETRY_PREFIX)) == 0) {
        if (!has(entry, "retry") && json_object_set_new(entry, "retry", json_object()) != 0) {
            return false;
        }
        object = json_object_get(entry, "retry");
        key += strlen(RETRY_PREFIX);
    }
    bool is_start = object == entry && (strcmp(key, "delay") == 0 || strcmp(key, "at") == 0);
    bool is_taken = is_start ? has(entry, "delay") || has(entry, "at") : has(object, key);
    return is_taken || json_object_set_new(object, key, from_setting(setting)) == 0;
}

/* The request has joined the flags' `after` to the line's, and made text of any number. */
static bool add_links(json_t *entry, const moonq_request *request) {
    const char *name = moonq_request_name(request);
    json_object_del(entry, "name");
    bool is_whole = (!name || json_object_set_new(entry, "name", from_text(name)) == 0) &&
                    (!moonq_request_after(request, 0) || json_object_set_new(entry, "after", json_array()) == 0);
    for (size_t i = 0; is_whole && moonq_request_after(request, i); i++) {
        json_t *after = json_object_get(entry, "after");
        is_whole = json_array_append_new(after, from_text(moonq_request_after(request, i))) == 0;
    }
    return is_whole;
}

/* Indentation could take a payload past the server's limit on a body. */
static json_t *without_layout(moonq_value value) {
    const char *text = value.data;
    char *compact = malloc(value.size + 1);
    size_t size = 0;
    bool is_in_string = false;
    for (size_t i = 0; compact && i < value.size; i++) {
        is_in_string ^= text[i] == '"';
        if (is_in_string || !isspace((unsigned char)text[i])) {
            compact[size++] = text[i];
        }
        if (text[i] == '\\') {
            compact[size++] = text[++i];
        }
    }
    json_t *json = compact ? json_stringn_nocheck(compact, size) : NULL;
    free(compact);
    return json;
}

static json_t *payload_from_bytes(const struct line *line) {
    char *text = NULL;
    moonq_convert(moonq_bytes(line->text, line->size), MOONQ_JSON, &text, NULL, NULL);
    json_t *json = json_string_nocheck(text);
    free(text);
    return json;
}

static bool add_member(json_t *entry, moonq_value quoted_key, moonq_value value) {
    char *key = fields_text(quoted_key);
    value = value.size > 0 ? value : moonq_json("null");
    json_t *member = key && strcmp(key, "payload") == 0 ? without_layout(value) : parse(value.data, value.size);
    bool is_added = json_object_set_new(entry, key, member) == 0;
    free(key);
    return is_added;
}

static json_t *from_job(moonq_value job) {
    json_t *entry = json_object();
    struct items members = fields_open(job, '{');
    moonq_value key;
    for (moonq_value value; fields_next(&members, &key, &value);) {
        if (!add_member(entry, key, value)) {
            json_decref(entry);
            return NULL;
        }
    }
    return entry;
}

static json_t *begin_entry(const struct arguments *arguments, const struct line *line) {
    char **operands = arguments->operands;
    if (!line && !operands[1]) {
        return json_pack("{so}", "task", from_text(operands[0]));
    }
    if (!line) {
        return json_pack("{soso}", "task", from_text(operands[0]), "payload", without_layout(moonq_json(operands[1])));
    }
    moonq_value text = {MOONQ_JSON, line->text, line->size};
    if (!arguments->task) {
        return from_job(text);
    }
    json_t *payload = arguments->lines ? payload_from_bytes(line) : without_layout(text);
    return json_pack("{soso}", "task", from_text(arguments->task), "payload", payload);
}

json_t *entry_make(const struct arguments *arguments, const struct line *line, const moonq_request *request) {
    json_t *entry = begin_entry(arguments, line);
    bool is_whole = entry != NULL;
    for (size_t i = 0; is_whole && i < arguments->setting_count; i++) {
        is_whole = add_setting(entry, &arguments->settings[i]);
    }
    if (!is_whole || !add_links(entry, request)) {
        json_decref(entry);
        return NULL;
    }
    return entry;
}

static bool write_entry(json_t *entry, FILE *stream) {
    const char *key;
    json_t *value;
    bool is_whole = true;
    char separator = '{';
    json_object_foreach(entry, key, value) {
        fprintf(stream, "%c\"%s\":", separator, key);
        if (strcmp(key, "payload") == 0) {
            fputs(json_string_value(value), stream);
        } else {
            is_whole &= json_dumpf(value, stream, JSON_COMPACT | JSON_ENCODE_ANY) == 0;
        }
        separator = ',';
    }
    fputs(separator == '{' ? "{}" : "}", stream);
    return is_whole;
}

static bool write_array(const json_t *entries, FILE *stream) {
    bool is_whole = true;
    for (size_t i = 0; i < json_array_size(entries); i++) {
        putc(i == 0 ? '[' : ',', stream);
        is_whole &= write_entry(json_array_get(entries, i), stream);
    }
    putc(']', stream);
    return is_whole;
}

char *entry_to_text(json_t *entries) {
    char *text = NULL;
    size_t size;
    FILE *stream = open_memstream(&text, &size);
    if (!stream) {
        return NULL;
    }
    bool is_whole = json_is_array(entries) ? write_array(entries, stream) : write_entry(entries, stream);
    moonq_error error;
    if (finish_text(stream, &error) || !is_whole) {
        free(text);
        return NULL;
    }
    return text;
}
