/* Responses of the host's name servers. A reply made from one must read the same in its turn. */
#include "fuzz.h"
#include "gateway/dns_message.h"
#include "gateway/dns_records.h"

static size_t copy(struct blob response, uint16_t type, uint8_t *reply, size_t room)
{
    static const uint8_t head[] = {0, 0, 0x84, 0, 0, 1, 0, 0, 0, 0, 0, 0, 1, 'a', 0, 0, 0, 0, 1};

    memcpy(reply, head, sizeof(head));
    return dns_records_copy(response, type, reply, sizeof(head), room);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static uint8_t short_reply[DNS_REPLY_MAX], first[UINT16_MAX], second[UINT16_MAX];
    struct blob response = {(const char *)data, size};
    uint16_t type = size >= 2 ? data[0] << 8 | data[1] : 0; /* in place of the message's id */
    size_t written = copy(response, type, first, sizeof(first));

    REQUIRE(copy(response, type, short_reply, sizeof(short_reply)) <= sizeof(short_reply));
    if (written > 0)
        REQUIRE(copy((struct blob){(const char *)first, written}, type, second, sizeof(second)) ==
                    written &&
                memcmp(first + 4, second + 4, written - 4) == 0);
    return 0;
}
