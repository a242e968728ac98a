/* The fields of a flow, to and from those of HTTP/2. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "gateway/flow.h"

/* Takes a field that nghttp2 has checked, pseudo-fields too. It fails as flow_add() does. */
int http2_read_field(struct flow *flow, struct blob name, struct blob value);

/* HTTP/2 may split a cookie into several fields, which an HTTP/1.1 server would not join. */
int http2_join_cookies(struct flow *request);

/* It lies in the flow's arena, and points at the flow's texts. */
struct header_list {
    nghttp2_nv *at;
    size_t count;
};

int http2_list_head(const struct flow *flow, bool tls, struct header_list *list);
int http2_list_trailers(const struct flow *flow, struct header_list *list);
