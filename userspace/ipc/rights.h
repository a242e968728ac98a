/* Descriptors that travel beside a message on a unix socket. */
#pragma once

#include <string.h>
#include <sys/socket.h>

#include "ipc/parcel.h"

union rights {
    struct cmsghdr header;
    char room[CMSG_SPACE(PARCEL_FDS_MAX * sizeof(int))];
};

/* `rights` is zeroed, and must last until the message is sent. */
static inline void rights_attach(struct msghdr *message, union rights *rights, const int *fds,
                                 size_t count)
{
    if (count == 0)
        return;
    rights->header.cmsg_len = CMSG_LEN(count * sizeof(int));
    rights->header.cmsg_level = SOL_SOCKET;
    rights->header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&rights->header), fds, count * sizeof(int));
    message->msg_control = rights;
    message->msg_controllen = CMSG_SPACE(count * sizeof(int));
}

/* For a message that has been received. */
static inline void rights_take(const struct msghdr *message, struct parcel *parcel)
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);

    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return;
    parcel->fd_count = (header->cmsg_len - CMSG_LEN(0)) / sizeof(int);
    memcpy(parcel->fds, CMSG_DATA(header), parcel->fd_count * sizeof(int));
}
