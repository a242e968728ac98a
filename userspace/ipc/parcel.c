#include "ipc/parcel.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"
#include "ipc/rights.h"

void parcel_free(struct parcel *parcel)
{
    json_decref(TAKE(parcel->json));
    while (parcel->fd_count > 0)
        fd_close(&parcel->fds[--parcel->fd_count]);
}

static int lost_peer(ssize_t result)
{
    if (result >= 0 || errno == EPIPE || errno == ECONNRESET)
        return fail(EPIPE, "it ended unexpectedly");
    return errno == EAGAIN ? fail(ETIMEDOUT, "it does not answer") : fail_errno("cannot reach it");
}

int parcel_send(int socket, json_t *json, const int *fds, size_t fd_count)
{
    SCOPED_FREE char *text = json ? json_dumps(json, JSON_COMPACT) : NULL;

    json_decref(json);
    NEED(text);
    uint32_t size = strlen(text);
    union rights rights = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&size, sizeof(size)}, .msg_iovlen = 1};

    rights_attach(&message, &rights, fds, fd_count);
    ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &message, MSG_NOSIGNAL));
    for (size_t done = 0; sent > 0 && done < size; done += sent)
        sent = TEMP_FAILURE_RETRY(send(socket, text + done, size - done, MSG_NOSIGNAL));
    int result = sent > 0 ? 0 : lost_peer(sent);
    /* Whatever came next would be taken for the rest of this one. */
    if (result < 0)
        shutdown(socket, SHUT_WR);
    return result;
}

static int receive_size(int socket, uint32_t *size, struct parcel *parcel)
{
    union rights rights;
    struct msghdr message = {.msg_iov = &(struct iovec){size, sizeof(*size)},
                             .msg_iovlen = 1,
                             .msg_control = &rights,
                             .msg_controllen = sizeof(rights)};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_WAITALL | MSG_CMSG_CLOEXEC));

    if (got > 0)
        rights_take(&message, parcel);
    if (got != sizeof(*size))
        return lost_peer(got);
    return *size > PARCEL_BYTES_MAX ? fail(EMSGSIZE, "its message is too large") : 0;
}

int parcel_receive(int socket, struct parcel *out)
{
    SCOPED_PARCEL parcel = {0};
    uint32_t size = 0;

    TRY(receive_size(socket, &size, &parcel));
    SCOPED_FREE char *text = malloc(size + 1);
    NEED(text);
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(recv(socket, text + done, size - done, 0));

        if (got <= 0)
            return lost_peer(got);
        done += got;
    }
    parcel.json = json_loadb(text, size, 0, NULL);
    if (!parcel.json)
        return fail(EBADMSG, "its message is malformed");
    *out = parcel;
    parcel = (struct parcel){0};
    return 0;
}

int parcel_answer(int socket, int result, json_t *json, const int *fds, size_t fd_count)
{
    if (result >= 0)
        return parcel_send(socket, json ? json : json_object(), fds, fd_count);
    json_decref(json);
    json_t *text = json_string(error_message());
    json = json_pack("{so}", "error", text ? text : json_text(error_message()));
    return parcel_send(socket, json, NULL, 0);
}

int parcel_await(int socket, struct parcel *out)
{
    TRY(parcel_receive(socket, out));
    const char *error = json_member(out->json, "error");

    return error ? fail(EREMOTEIO, "%s", error) : 0;
}
