/* Access control. Even if the server has no token, a page of another site must not be able to read or change anything.
 */
#ifndef MOONQ_HTTP_ACCESS_H
#define MOONQ_HTTP_ACCESS_H

#include "http/request.h"

/* Refuses a request that another site has made a browser send, and otherwise sets `has_token`. `is_file` says that the
 * request is for a file of the dashboard. */
moonq_code access_check(struct server_request *request, bool is_file);

#endif
