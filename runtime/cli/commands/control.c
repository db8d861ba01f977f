/* moonq retry, cancel, purge, pause and resume. */
#include "cli/client/client.h"
#include "cli/commands/commands.h"
#include "cli/terminal/output.h"
#include "cli/terminal/terminal.h"

/* A failure for one id does not stop the rest, unless the store is unavailable. Without ids, the first operand is
 * NULL, which stands for the filter. */
static enum status change_jobs(const struct arguments *arguments, const struct client *client, size_t *count) {
    enum status status = STATUS_OK;
    size_t given = 0;
    moonq_code code;
    do {
        moonq_error error;
        code = client->change_jobs(client->state, arguments, arguments->operands[given++], count, &error);
        status = code ? report_failure(&error) : status;
    } while (given < arguments->operand_count && code != MOONQ_UNAVAILABLE);
    return status;
}

int command_change_jobs(const struct arguments *arguments, const struct client *client) {
    const char *outcome = COMMAND_PAST_TENSES[arguments->command];
    size_t count = 0;
    enum status status = change_jobs(arguments, client, &count);
    if (status && count == 0) {
        return (int)status;
    }
    if (arguments->json) {
        output_print("{\"%s\":%zu}\n", outcome, count);
    } else {
        output_print("%s %zu job%s\n", outcome, count, count == 1 ? "" : "s");
    }
    return (int)status;
}

int command_pause_or_resume(const struct arguments *arguments, const struct client *client) {
    const char *queue = arguments->operands[0];
    bool pauses = arguments->command == COMMAND_PAUSE;
    moonq_error error;
    if (client->set_paused(client->state, queue, pauses, &error)) {
        return (int)report_failure(&error);
    }
    if (arguments->json) {
        output_print("{\"paused\":%s,\"queue\":", pauses ? "true" : "false");
        output_json_string(queue);
        output_line("}");
    } else {
        fputs(pauses ? "paused " : "resumed ", output_stream());
        output_printable(queue);
        output_line("");
    }
    return STATUS_OK;
}
