/* The worker's side of the calls that a child makes. rpc_client.h is the child's side. */
#ifndef MOONQ_EXEC_PROCESS_RPC_SERVER_H
#define MOONQ_EXEC_PROCESS_RPC_SERVER_H

#include "exec/process/child.h"

/* Performs one call, and sends the answer if the call has one. A message that is not a valid call is CHANNEL_MALFORMED,
 * and nothing is done for it. */
enum channel_status rpc_serve(struct child *child, struct message *call);

#endif
