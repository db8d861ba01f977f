#include "cli/input/input.h"

#include "cli/options/position.h"
#include "cli/terminal/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* How the parser's messages begin. */
#define SYNTAX_MESSAGE "invalid JSON"

/* Escapes can make JSON several times as long as the payload that it stands for. */
enum { LINE_TO_PAYLOAD_RATIO = 4, OPTIONS_ALLOWANCE = 1 << 16 };

/* A task, or a program that it starts, would otherwise swallow lines. */
static int take_standard_input(void) {
    int descriptor = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    return descriptor >= 0 && freopen("/dev/null", "r", stdin) ? descriptor : -1;
}

int input_open(const char *path) {
    bool is_standard = !path || strcmp(path, "-") == 0;
    int descriptor = is_standard ? take_standard_input() : open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0 || S_ISDIR(status.st_mode)) {
        return terminal_fail(-1, "cannot read %s: %s", is_standard ? "standard input" : path,
                             strerror(descriptor < 0 ? errno : EISDIR));
    }
    return descriptor;
}

enum status input_prepare(struct lines *lines, const struct arguments *arguments, moonq_runtime *runtime,
                          size_t payload_limit) {
    enum lines_format format_with_task = arguments->lines ? LINES_OF_TEXT : LINES_OF_PAYLOADS;
    lines->format = arguments->task ? format_with_task : LINES_OF_JOBS;
    lines->first_position = arguments->first_position;
    lines->limit = payload_limit * LINE_TO_PAYLOAD_RATIO + OPTIONS_ALLOWANCE;
    moonq_error error;
    if (arguments->task && moonq_check_task(runtime, arguments->task, &error)) {
        return terminal_fail(STATUS_USAGE, "--task: %s", error.message);
    }
    return STATUS_OK;
}

static moonq_code begin_request(moonq_request *request, const struct arguments *arguments, moonq_error *error) {
    moonq_code code = MOONQ_OK;
    moonq_request_reset(request);
    for (size_t i = 0; i < arguments->setting_count && !code; i++) {
        code = moonq_request_set(request, arguments->settings[i].key, arguments->settings[i].value, error);
    }
    return code;
}

enum status input_read_operands(moonq_request *request, const struct arguments *arguments) {
    char **operands = arguments->operands;
    moonq_error error;
    if (begin_request(request, arguments, &error) || moonq_request_set_task(request, operands[0], &error)) {
        return report_failure(&error);
    }
    if (operands[1] && moonq_request_set_payload(request, moonq_json(operands[1]), &error)) {
        return terminal_fail(STATUS_USAGE, "the payload must be JSON, such as '{\"name\": \"moon\"}' or '\"text\"': %s",
                             error.message);
    }
    return STATUS_OK;
}

static moonq_code read_line(moonq_request *request, const struct arguments *arguments, const struct line *line,
                            moonq_error *error) {
    moonq_value text = {arguments->lines ? MOONQ_BYTES : MOONQ_JSON, line->text, line->size};
    moonq_code code = begin_request(request, arguments, error);
    if (code || !arguments->task) {
        return code ? code : moonq_request_read(request, text, error);
    }
    code = moonq_request_set_task(request, arguments->task, error);
    return code ? code : moonq_request_set_payload(request, text, error);
}

static bool is_about_syntax(const moonq_error *error) {
    return strncmp(error->message, SYNTAX_MESSAGE, strlen(SYNTAX_MESSAGE)) == 0;
}

static bool spans_lines(const struct line *line) {
    return memchr(line->text, '\n', line->size) != NULL;
}

static bool has_lone_carriage_return(const struct line *line) {
    const char *found = memchr(line->text, '\r', line->size);
    return found && found + 1 < line->text + line->size && found[1] != '\n' && found[1] != '\r';
}

static const char *advise(const struct arguments *arguments, const struct line *line, const moonq_error *error) {
    if (line->ends_array) {
        return "; the rest of the array is passed over";
    }
    if (has_lone_carriage_return(line) && (line->too_long || line->problem || is_about_syntax(error))) {
        return "; lines must end in LF or CRLF, not in CR alone";
    }
    if (arguments->lines || line->problem || line->size == 0 || line->text[0] == '{' || line->too_long ||
        spans_lines(line)) {
        return "";
    }
    if (is_about_syntax(error)) {
        return arguments->task ? "; for lines of plain text or CSV, add --lines"
                               : "; for lines of plain text or CSV, give --task NAME --lines";
    }
    return arguments->task || line->is_in_array ? "" : "; for payloads, give --task NAME, and --lines if they are text";
}

/* The parser counts lines from the start of the value. */
static void count_lines_from_start_of_input(const struct line *line, moonq_error *error) {
    static const char START[] = SYNTAX_MESSAGE " at line ";
    if (strncmp(error->message, START, strlen(START)) == 0) {
        moonq_error original = *error;
        char *rest;
        uint64_t number = strtoull(original.message + strlen(START), &rest, 10);
        error_describe(error, original.code, "%s%" PRIu64 "%s", START, position_line(line->position) + number - 1,
                       rest);
    }
}

moonq_code input_read_request(moonq_request *request, const struct arguments *arguments, const struct lines *lines,
                              const struct line *line, moonq_error *error) {
    if (line->problem) {
        error_describe(error, MOONQ_INVALID, "%s", line->problem);
    } else if (line->too_long) {
        error_describe(error, MOONQ_INVALID,
                       "the %s is longer than the limit of %zu bytes, which follows limits.payload",
                       line->is_in_array || spans_lines(line) ? "value" : "line", lines->limit);
    } else if (!read_line(request, arguments, line, error)) {
        return MOONQ_OK;
    }
    count_lines_from_start_of_input(line, error);
    error_suffix(error, "%s", advise(arguments, line, error));
    return error->code;
}

void input_print_rejection(uint64_t position, moonq_code code, const char *message) {
    output_print("{\"error\":{\"kind\":\"%s\",\"message\":", moonq_code_name(code));
    output_json_string(message);
    output_print("},");
    if (position > 0) {
        output_print("\"line\":%" PRIu64 ",", position_line(position));
    }
    if (position_place(position) > 1) {
        output_print("\"place\":%" PRIu64 ",", position_place(position));
    }
    output_line("\"state\":\"rejected\"}");
}

/* ---- Named lines ---- */

const struct named_line *names_find(const struct names *names, const char *name) {
    return name ? name_table_get(&names->lines, NULL, name) : NULL;
}

moonq_code names_check_unused(const struct names *names, const char *name, moonq_error *error) {
    const struct named_line *earlier = names_find(names, name);
    return earlier
               ? error_set(error, MOONQ_INVALID, "line %s has the same name", position_format(earlier->position).text)
               : MOONQ_OK;
}

moonq_code names_bind(const struct names *names, moonq_request *request, moonq_error *error) {
    for (size_t i = 0; moonq_request_after(request, i); i++) {
        const struct named_line *named = names_find(names, moonq_request_after(request, i));
        moonq_request_bind_after(request, i, named ? named->future : NULL);
    }
    return names_check_unused(names, moonq_request_name(request), error);
}

struct named_line *names_add(struct names *names, const char *name, uint64_t position, moonq_future *future) {
    struct named_line *named = name ? malloc(sizeof *named + strlen(name) + 1) : NULL;
    if (named) {
        *named = (struct named_line){position, future};
        memcpy(named->name, name, strlen(name) + 1);
    }
    if (!named || !name_table_set(&names->lines, NULL, named->name, named)) {
        free(named);
        return NULL;
    }
    names->first_position = names->first_position > 0 ? names->first_position : position;
    return named;
}

static void free_line(void *named) {
    moonq_future_release(((struct named_line *)named)->future);
    free(named);
}

void names_close(struct names *names) {
    name_table_close(&names->lines, free_line);
}
