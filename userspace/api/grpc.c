#include "api/grpc.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define STATUS_INTERNAL 13

/* The first errno of a status is the one that a client gets back. */
static const struct {
    int error, status;
} statuses[] = {
    {0, 0},          {ECANCELED, 1},
    {EINVAL, 3},     {EBADMSG, 3},
    {EILSEQ, 3},     {ENAMETOOLONG, 3},
    {EISDIR, 3},     {ENOTDIR, 3},
    {ELOOP, 3},      {ETIMEDOUT, 4},
    {ENOENT, 5},     {ESRCH, 5},
    {EPERM, 7},      {EACCES, 7},
    {EROFS, 7},      {EEXIST, 6},
    {ENOTEMPTY, 9},  {EXDEV, 9},
    {EADDRINUSE, 9}, {ENETDOWN, 9},
    {EDQUOT, 8},     {EMSGSIZE, 8},
    {ENOSPC, 8},     {E2BIG, 8},
    {EAGAIN, 8},     {ENOMEM, 8},
    {EFBIG, 8},      {EMFILE, 8},
    {ENOTSUP, 9},    {EBUSY, 9},
    {EREMOTEIO, 9},  {EPIPE, 10},
    {ENOSYS, 12},    {EIO, STATUS_INTERNAL},
    {ENOTCONN, 14},  {EKEYREJECTED, 16},
};

int grpc_status_of(int result)
{
    ARRAY_EACH (entry, statuses)
        if (entry->error == -result)
            return entry->status;
    return STATUS_INTERNAL;
}

int grpc_result_of(int status)
{
    ARRAY_EACH (entry, statuses)
        if (entry->status == status)
            return -entry->error;
    return -EIO;
}

int grpc_read_prefix(const uint8_t prefix[GRPC_PREFIX_SIZE], size_t limit)
{
    uint32_t size;

    memcpy(&size, prefix + 1, sizeof(size));
    size = be32toh(size);
    if (prefix[0] == 1)
        return fail(ENOSYS, "compressed messages are not supported");
    if (prefix[0] != 0)
        return fail(EBADMSG, "a message's prefix is malformed");
    if (size > limit)
        return fail(EMSGSIZE, "a message has %u bytes, and the limit is %zu; stream it in parts",
                    size, limit);
    return (int)size;
}

void grpc_write_frame(const ProtobufCMessage *message, uint8_t *out)
{
    uint32_t size = htobe32(protobuf_c_message_pack(message, out + GRPC_PREFIX_SIZE));

    out[0] = 0;
    memcpy(out + 1, &size, sizeof(size));
}

void grpc_encode_text(const char *text, char out[GRPC_TEXT_SIZE])
{
    size_t used = 0;

    for (const char *at = text; *at && used + 4 <= GRPC_TEXT_SIZE; at++) {
        unsigned char byte = *at;
        /* A header's value may neither start nor end with a space. */
        bool plain = byte == ' ' ? at > text && at[1] && used + 5 <= GRPC_TEXT_SIZE
                                 : byte > ' ' && byte <= '~' && byte != '%';

        used += snprintf(out + used, 4, plain ? "%c" : "%%%02X", byte);
    }
    out[used] = '\0';
}

void grpc_decode_text(const char *text, char out[GRPC_TEXT_SIZE])
{
    struct blob escaped = blob_of(text);
    size_t used = 0;

    for (size_t at = 0; at < escaped.size && used + 1 < GRPC_TEXT_SIZE;)
        out[used++] = (char)percent_decode_next(escaped, &at);
    out[used] = '\0';
}

int grpc_read_timeout(const char *text, uint64_t *milliseconds)
{
    static const char names[] = "HMSmun";
    static const uint64_t times[] = {3600000, 60000, 1000, 1, 1, 1};
    static const uint64_t parts[] = {1, 1, 1, 1, 1000, 1000000};
    size_t digits = strspn(text, "0123456789");
    const char *unit = text[digits] ? strchr(names, text[digits]) : NULL;

    if (digits == 0 || digits > 8 || !unit || text[digits + 1])
        return fail(EBADMSG, "grpc-timeout is malformed");
    size_t index = unit - names;
    *milliseconds = (strtoull(text, NULL, 10) * times[index] + parts[index] - 1) / parts[index];
    return 0;
}

nghttp2_nv grpc_header(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}
