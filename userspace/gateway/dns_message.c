#include "gateway/dns_message.h"

#include <string.h>

#include "gateway/cursor.h"

#define HEADER_SIZE 12
#define FLAG_REPLY 0x8000
#define FLAGS_OPCODE 0x7800
#define CLASS_INTERNET 1

/* A dot or a NUL within a label must not pass for the end of one. */
static bool read_name(struct cursor *cursor, char text[256])
{
    size_t length = 0;

    for (;;) {
        struct cursor label = cursor_block(cursor, 1);

        if (cursor->failed || label.left > 63 || length + label.left > 253)
            return false;
        if (label.left == 0)
            break;
        for (size_t i = 0; i < label.left; i++)
            text[length++] = (char)(label.at[i] == '.' || !label.at[i] ? '?' : label.at[i]);
        text[length++] = '.';
    }
    text[length ? length - 1 : 0] = '\0';
    return true;
}

bool dns_question_read(const uint8_t *query, size_t size, struct dns_question *out)
{
    struct cursor cursor = {.at = query, .left = size};
    char text[sizeof(out->name)];

    cursor_take(&cursor, 2);
    if (cursor_number(&cursor, 2) & (FLAG_REPLY | FLAGS_OPCODE) || cursor_number(&cursor, 2) != 1)
        return false;
    cursor_take(&cursor, 6);
    if (!read_name(&cursor, text))
        return false;
    out->type = cursor_number(&cursor, 2);
    if (cursor_number(&cursor, 2) != CLASS_INTERNET)
        out->type = 0;
    out->end = size - cursor.left;
    out->is_host = host_name_read(text, strlen(text), out->name);
    if (!out->is_host)
        memcpy(out->name, text, strlen(text) + 1);
    return !cursor.failed;
}

size_t dns_reply_write(const uint8_t *query, size_t size, const struct dns_question *question,
                       enum dns_code code, const union bly_address *address,
                       uint8_t reply[DNS_REPLY_MAX])
{
    if (size < HEADER_SIZE || query[2] & FLAG_REPLY >> 8)
        return 0;
    /* An authoritative reply, with recursion available. */
    const uint8_t header[HEADER_SIZE] = {
        query[0], query[1], 0x84 | (query[2] & 0x79), 0x80 | code, 0, !!question, 0, !!address};
    uint8_t *end = mempcpy(reply, header, sizeof(header));

    if (question)
        end = mempcpy(end, query + HEADER_SIZE, question->end - HEADER_SIZE);
    if (question && address) {
        uint8_t length = bly_is_ipv4(address) ? 4 : 16;
        const uint8_t record[] = {0xc0, HEADER_SIZE, 0, question->type,  0, CLASS_INTERNET,
                                  0,    0,           0, DNS_TTL_SECONDS, 0, length};

        end = mempcpy(end, record, sizeof(record));
        end = mempcpy(end, address->byte + 16 - length, length);
    }
    return end - reply;
}
