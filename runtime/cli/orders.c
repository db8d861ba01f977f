/* moonq retry, cancel, purge, pause and resume. */
#include "cli/output.h"
#include "cli/source.h"
#include "cli/terminal.h"

const char *const ORDER_OUTCOMES[COMMAND_COUNT] = {
    [COMMAND_RETRY] = "retried",
    [COMMAND_CANCEL] = "cancelled",
    [COMMAND_PURGE] = "purged",
};

/* One id's trouble does not spare the others, unless it is the store's. Without ids, the first is NULL. */
static enum status give_orders(const struct arguments *arguments, const struct source *source, size_t *count) {
    enum status status = STATUS_OK;
    size_t given = 0;
    moonq_code code;
    do {
        moonq_error error;
        code = source->order(source->state, arguments, arguments->operands[given++], count, &error);
        status = code ? explain_failure(&error) : status;
    } while (given < arguments->operand_count && code != MOONQ_UNAVAILABLE);
    return status;
}

int command_order(const struct arguments *arguments, const struct source *source) {
    const char *outcome = ORDER_OUTCOMES[arguments->command];
    size_t count = 0;
    enum status status = give_orders(arguments, source, &count);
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

int command_pause_or_resume(const struct arguments *arguments, const struct source *source) {
    const char *queue = arguments->operands[0];
    bool pauses = arguments->command == COMMAND_PAUSE;
    moonq_error error;
    if (source->set_paused(source->state, queue, pauses, &error)) {
        return (int)explain_failure(&error);
    }
    if (arguments->json) {
        output_print("{\"paused\":%s,\"queue\":", pauses ? "true" : "false");
        terminal_write_json_string(output_stream(), queue);
        output_line("}");
    } else {
        fputs(pauses ? "paused " : "resumed ", output_stream());
        terminal_write_printable(output_stream(), queue);
        output_line("");
    }
    return STATUS_OK;
}
