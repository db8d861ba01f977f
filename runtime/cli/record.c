#include "cli/record.h"

#include "cli/fields.h"

#include <stdlib.h>
#include <string.h>

enum form { TEXT, JSON, TIME, COUNT, FRACTION, VIEW, NESTED };

#define IN_RECORD(member) offsetof(struct record, member)

/* The members of `error` and `progress` have names of their own, so one table serves every level. */
static const struct member {
    const char *name;
    enum form form;
    size_t offset;
} MEMBERS[] = {
    {"id", TEXT, IN_RECORD(id)},
    {"state", TEXT, IN_RECORD(state)},
    {"task", TEXT, IN_RECORD(task)},
    {"queue", TEXT, IN_RECORD(queue)},
    {"tag", TEXT, IN_RECORD(tag)},
    {"key", TEXT, IN_RECORD(key)},
    {"unique", TEXT, IN_RECORD(unique)},
    {"payload", JSON, IN_RECORD(payload)},
    {"result", JSON, IN_RECORD(result)},
    {"after", VIEW, IN_RECORD(after)},
    {"attempts", COUNT, IN_RECORD(attempts)},
    {"enqueued_at", TIME, IN_RECORD(enqueued_ns)},
    {"started_at", TIME, IN_RECORD(started_ns)},
    {"due_at", TIME, IN_RECORD(due_ns)},
    {"finished_at", TIME, IN_RECORD(finished_ns)},
    {"progress", NESTED},
    {"fraction", FRACTION, IN_RECORD(progress)},
    {"note", TEXT, IN_RECORD(note)},
    {"error", NESTED},
    {"kind", TEXT, IN_RECORD(kind)},
    {"message", TEXT, IN_RECORD(message)},
    {"traceback", TEXT, IN_RECORD(traceback)},
    {"data", JSON, IN_RECORD(data)},
};

enum { MEMBER_COUNT = sizeof MEMBERS / sizeof *MEMBERS };

static bool read_value(const struct member *member, moonq_value value, struct record *record) {
    void *target = (char *)record + member->offset;
    if (member->form == TEXT || member->form == JSON) {
        char **text = target;
        free(*text);
        *text = member->form == TEXT ? fields_text(value) : strndup(value.data, value.size);
        return *text != NULL;
    }
    if (member->form == TIME) {
        *(int64_t *)target = fields_time_ns(value);
    } else if (member->form == COUNT) {
        *(uint64_t *)target = fields_count(value);
    } else if (member->form == FRACTION) {
        *(double *)target = strtod(value.data, NULL);
    } else if (member->form == VIEW) {
        *(moonq_value *)target = value;
    }
    return true;
}

static bool read_members(moonq_value object, bool is_nested, struct record *record) {
    struct items members = fields_open(object, '{');
    bool is_whole = true;
    moonq_value key;
    for (moonq_value value; fields_next(&members, &key, &value);) {
        for (const struct member *member = MEMBERS; member < MEMBERS + MEMBER_COUNT && value.size > 0; member++) {
            if (fields_key_is(key, member->name)) {
                bool descends = member->form == NESTED && !is_nested;
                is_whole &= descends ? read_members(value, true, record) : read_value(member, value, record);
            }
        }
    }
    return is_whole;
}

bool record_from_json(moonq_value text, struct record *record) {
    *record = (struct record){strdup(""), strdup(""), strdup(""), strdup("")};
    return read_members(text, false, record) && record->id && record->state && record->task && record->queue;
}

void record_close(struct record *record) {
    for (const struct member *member = MEMBERS; member < MEMBERS + MEMBER_COUNT; member++) {
        void *target = (char *)record + member->offset;
        if (member->form == TEXT || member->form == JSON) {
            free(*(char **)target);
        }
    }
}

bool record_is(const struct record *record, moonq_state state) {
    return strcmp(record->state, moonq_state_name(state)) == 0;
}
