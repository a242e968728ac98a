/* The judgement of one request: where it goes, whether it may, and which secrets go with it. */
#pragma once

#include "gateway/exchange.h"

/*
 * For a request whose head is whole. It is refused or sent to an upstream, and is then `routed`.
 * One that awaits approval is not, and this is called for it again when its front is woken.
 */
void request_route(struct exchange *exchange, const struct origin_server *dialled);
