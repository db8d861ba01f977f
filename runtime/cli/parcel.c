#include "cli/parcel.h"

#include "cli/entry.h"
#include "cli/fields.h"
#include "cli/output.h"
#include "cli/position.h"
#include "cli/signals.h"

#include <stdlib.h>
#include <string.h>

/* Proxies often take no more than 1 MiB. */
enum { FULL_SIZE = 512 << 10, ROOM_FOR_KEY = 2048 };

/* ---- Names, which the server knows only within one array ---- */

struct key {
    char text[ROOM_FOR_KEY];
};

/* A name's JSON, which is text even if the name is not UTF-8. Empty for NULL. */
static struct key key_of(const json_t *name) {
    struct key key;
    size_t size = name ? json_dumpb(name, key.text, sizeof key.text - 1, JSON_ENCODE_ANY) : 0;
    key.text[size < sizeof key.text ? size : 0] = '\0';
    return key;
}

static json_t *look_up(const json_t *names, const json_t *name) {
    return name ? json_object_get(names, key_of(name).text) : NULL;
}

static bool mentions_any(const json_t *entry, const json_t *names) {
    const json_t *after = json_object_get(entry, "after");
    bool mentions = look_up(names, json_object_get(entry, "name")) != NULL;
    for (size_t i = 0; i < json_array_size(after) && !mentions; i++) {
        mentions = look_up(names, json_array_get(after, i)) != NULL;
    }
    return mentions;
}

static void put_ids_for_names(const struct parcel *parcel, json_t *entry) {
    json_t *after = json_object_get(entry, "after");
    for (size_t i = 0; i < json_array_size(after); i++) {
        const json_t *named = look_up(parcel->names, json_array_get(after, i));
        if (named) {
            json_array_set(after, i, json_object_get(named, "id"));
        }
    }
}

static const json_t *find_twin(const struct parcel *parcel, const struct parcel_line *line) {
    return look_up(parcel->names, json_object_get(line->entry, "name"));
}

/* Without memory the name stays unknown, and the lines that follow it are rejected. */
static void remember_name(struct parcel *parcel, const struct parcel_line *line, const char *id) {
    const json_t *name = json_object_get(line->entry, "name");
    if (name) {
        parcel->names = parcel->names ? parcel->names : json_object();
        json_object_set_new(parcel->names, key_of(name).text,
                            json_pack("{sIss}", "position", (json_int_t)line->position, "id", id));
        parcel->first_named_position = parcel->first_named_position > 0 ? parcel->first_named_position : line->position;
    }
}

/* ---- Sending ---- */

/* An array ends before a line whose fate depends on that of a line in it. Returns NULL without memory. */
static json_t *gather(const struct parcel *parcel) {
    size_t most = remote_supports(parcel->remote, "all_or_none") ? (size_t)MOST_PARCEL_LINES >> parcel->shrinkage : 1;
    json_t *entries = json_array();
    json_t *own_names = json_object();
    bool is_whole = entries && own_names;
    for (size_t i = parcel->first; is_whole && i < parcel->count && i - parcel->first < most; i++) {
        json_t *entry = parcel->lines[i].entry;
        const json_t *name = json_object_get(entry, "name");
        if (find_twin(parcel, &parcel->lines[i]) || mentions_any(entry, own_names)) {
            break;
        }
        put_ids_for_names(parcel, entry);
        is_whole = json_array_append(entries, entry) == 0 &&
                   (!name || json_object_set_new(own_names, key_of(name).text, json_true()) == 0);
    }
    json_decref(own_names);
    if (!is_whole) {
        json_decref(entries);
    }
    return is_whole ? entries : NULL;
}

static void drop_first(struct parcel *parcel) {
    json_decref(parcel->lines[parcel->first++].entry);
}

void parcel_report_refusal(struct parcel *parcel, uint64_t position, size_t index, const char *reply,
                           const moonq_error *error) {
    struct items ids = fields_open(fields_get(moonq_json(reply), "ids"), '[');
    char id[MOONQ_ID_SIZE] = "";
    moonq_value item;
    for (size_t i = 0; i <= index && items_next(&ids, &item); i++) {
        if (i == index && remote_supports(parcel->remote, "id")) {
            fields_copy_text(item, id, sizeof id);
        }
    }
    receipts_report(parcel->receipts, (struct receipt){position, parcel->receipts->last_sent_position, error->code,
                                                       error->message, id[0] ? id : NULL});
    parcel->receipts->last_sent_position = position;
}

static void report_stored(struct parcel *parcel, size_t count, const char *reply) {
    struct items answers = fields_open(moonq_json(reply), '[');
    for (size_t i = 0; i < count; i++) {
        const struct parcel_line *line = &parcel->lines[parcel->first];
        moonq_value answer = moonq_json(reply);
        char id[MOONQ_ID_SIZE];
        items_next(&answers, &answer);
        fields_copy_text(fields_get(answer, "id"), id, sizeof id);
        receipts_print_id(parcel->receipts, line->position, id);
        remember_name(parcel, line, id);
        parcel->receipts->last_sent_position = line->position;
        drop_first(parcel);
    }
}

static bool may_be_one_line(moonq_code code) {
    return code != MOONQ_UNAVAILABLE && code != MOONQ_CLOSED && code != MOONQ_UNKNOWN;
}

static void send_some(struct parcel *parcel) {
    json_t *entries = gather(parcel);
    size_t count = entries ? json_array_size(entries) : 1;
    /* Alone, a job gets a message that does not call it an entry. */
    char *body = entries ? entry_to_text(count > 1 ? entries : json_array_get(entries, 0)) : NULL;
    char *reply = NULL;
    moonq_error error;
    moonq_code code = body ? remote_call(parcel->remote, "/v1/jobs", body, &reply, &error) : fail_for_memory(&error);
    if (!code) {
        report_stored(parcel, count, reply);
        parcel->shrinkage -= parcel->shrinkage > 0;
    } else if (count > 1 && may_be_one_line(code)) {
        while ((size_t)MOST_PARCEL_LINES >> parcel->shrinkage >= count) {
            parcel->shrinkage++;
        }
    } else {
        for (size_t i = 0; i < count; i++) {
            parcel_report_refusal(parcel, parcel->lines[parcel->first].position, i, reply, &error);
            drop_first(parcel);
        }
    }
    free(reply);
    free(body);
    json_decref(entries);
}

static void reject_twin(struct parcel *parcel, const json_t *twin) {
    moonq_error error;
    fail(&error, MOONQ_INVALID, "line %s has the same name",
         position_format((uint64_t)json_integer_value(json_object_get(twin, "position"))).text);
    receipts_reject(parcel->receipts, parcel->lines[parcel->first].position, error.code, error.message);
    drop_first(parcel);
}

void parcel_send(struct parcel *parcel) {
    while (parcel->first < parcel->count && !parcel->receipts->stopping) {
        const json_t *twin = find_twin(parcel, &parcel->lines[parcel->first]);
        if (signals_count() > 0 || ferror(output_stream())) {
            parcel->receipts->stopping = true;
        } else if (twin) {
            reject_twin(parcel, twin);
        } else {
            send_some(parcel);
        }
    }
    if (parcel->first == parcel->count) {
        parcel->first = 0;
        parcel->count = 0;
        parcel->size = 0;
    }
}

void parcel_add(struct parcel *parcel, uint64_t position, json_t *entry, size_t size) {
    parcel->lines[parcel->count++] = (struct parcel_line){position, entry};
    parcel->size += size;
    if (parcel->count == MOST_PARCEL_LINES || parcel->size >= FULL_SIZE) {
        parcel_send(parcel);
    }
}

uint64_t parcel_first_unsent_position(const struct parcel *parcel) {
    return parcel->first < parcel->count ? parcel->lines[parcel->first].position : 0;
}

void parcel_close(struct parcel *parcel) {
    while (parcel->first < parcel->count) {
        drop_first(parcel);
    }
    json_decref(parcel->names);
}
