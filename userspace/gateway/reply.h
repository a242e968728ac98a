/* From the upstream's response to the client's reply, which holds no secret. */
#pragma once

#include "gateway/exchange.h"

/* Moves what it can, until the reply's body is full. The front calls it. */
void reply_advance(struct exchange *exchange);
