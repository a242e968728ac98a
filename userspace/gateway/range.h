/*
 * With Range a sandbox could fetch a secret in pieces too small to be recognised. So the host is
 * asked for a margin on each side as well, and the client's range is cut from the scrubbed result.
 */
#pragma once

#include "gateway/flow.h"

struct range {
    bool fetches; /* it is a GET or a HEAD */
    bool asked, conditional;
    int64_t first, last; /* as the client wrote them, and -1 where it left one out */

    bool cuts;
    uint64_t skip, left; /* of the response's body */
};

/* Widens the request's range of bytes. One that is malformed or has several parts is removed. */
int range_widen(struct range *range, struct flow *request);

/* Makes the head that of the client's range. Fails for a part that comes without its margins. */
int range_narrow(struct range *range, struct flow *response);

/* Moves what is within the range to `out`, and drops the rest of `in`. */
int range_cut(struct range *range, struct evbuffer *in, struct evbuffer *out);
