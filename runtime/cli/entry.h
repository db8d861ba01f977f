/* Writing a job as the JSON that the server takes. */
#ifndef MOONQ_CLI_ENTRY_H
#define MOONQ_CLI_ENTRY_H

#include "cli/cli.h"
#include "cli/lines.h"

#include <jansson.h>

/* The job of the flags and the line, or for NULL the operands. `request` has been read from the same, so they are
 * valid. In the entry, `name` is text and `after` an array of it. `payload` is a string that holds the payload's JSON,
 * because Jansson would refuse or alter some payloads. Returns NULL without memory. */
json_t *entry_make(const struct arguments *arguments, const struct line *line, const moonq_request *request);

/* The JSON of an entry, or of an array of one or more, for free(). Returns NULL without memory. */
char *entry_to_text(json_t *entries);

#endif
