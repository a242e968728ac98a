/* The judgement of one request: where it goes, whether it may, and which secrets go with it. */
#pragma once

#include "gateway/exchange.h"

/* For a request whose head is whole. It is either refused or sent to an upstream. */
void request_route(struct exchange *exchange, const struct origin_server *dialled);
