/* Decides what a request is for: the API, a sandbox's services or port, or another replica. */
#pragma once

#include "daemon/http/visit.h"

/* The request's head has been read. */
int route_request(struct visit *visit);
