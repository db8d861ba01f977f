/* In a child process: the engine's services, as calls to the parent. */
#ifndef MOONQ_EXEC_PROCESS_RPC_CLIENT_H
#define MOONQ_EXEC_PROCESS_RPC_CLIENT_H

#include "engine/executor.h"
#include "exec/process/protocol.h"

struct relay {
    struct attempt attempt; /* of which only `job`, `number`, `subject` and `shared_releases` are used */
    struct channel channel;
    enum stop_reason notice; /* the parent's last answer in this attempt */
    int64_t notice_expiry_ns;
    struct ring copies; /* of what the host shares */
};

/* Their attempt is a relay's. */
extern const struct engine_ops RELAY_OPS;

/* These end the process if the parent is gone or makes no sense. */
void relay_send(struct relay *relay);
struct message relay_receive(struct relay *relay);

void relay_close(struct relay *relay);

#endif
