/* The little of DNS that the sandbox's resolver needs: one question in, one address out. */
#pragma once

#include "match_net.h"
#include "netrules/url.h"

#define DNS_REPLY_MAX 512
#define DNS_TTL_SECONDS 60
#define DNS_TYPE_A 1
#define DNS_TYPE_AAAA 28

enum dns_code {
    DNS_OK = 0,
    DNS_FORMAT_ERROR = 1,
    DNS_SERVER_FAILURE = 2,
    DNS_NO_SUCH_NAME = 3,
};

struct dns_question {
    size_t end;     /* where it ends in the query */
    uint16_t type;  /* 0 outside the Internet class */
    bool is_host;   /* the name is a host name, in canonical form */
    char name[256]; /* otherwise it is only fit to be shown */
};

/* False for anything but a query with one whole question. */
bool dns_question_read(const uint8_t *query, size_t size, struct dns_question *out);

/* `question` and `address` may be null. Returns the size, or 0 where no reply is due. */
size_t dns_reply_write(const uint8_t *query, size_t size, const struct dns_question *question,
                       enum dns_code code, const union bly_address *address,
                       uint8_t reply[DNS_REPLY_MAX]);
