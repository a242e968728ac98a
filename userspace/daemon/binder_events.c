#include "daemon/binder_events.h"

#include <bpf/libbpf.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/fd.h"
#include "enforce/kernel_events.h"
#include "events.h"
#include "ipc/message.h"

/* A path that does not reach the root may lead through folders that the caller cannot see. */
static uint64_t size_to_tell(const struct bly_event *record, size_t size)
{
    size_t names = size - sizeof(*record);

    if (record->rooted)
        return size;
    return sizeof(*record) + MIN(names, strnlen((const char *)(record + 1), names) + 1);
}

static int on_record(void *context, void *data, size_t size)
{
    struct binder_events *events = context;
    const struct bly_event *record = data;

    /* The ring may still hold records of the sandbox that had the slot before. */
    if (size >= sizeof(*record) && record->cgroup == events->binding->entry.cgroup) {
        uint64_t told = size_to_tell(record, size), zero = 0;
        const struct iovec parts[] = {
            {&told, sizeof(told)}, {data, told}, {&zero, roundup(told, sizeof(told)) - told}};

        if (events->file < 0)
            events->file = memfd_create("bailey-events", MFD_CLOEXEC);
        events->dropped += writev(events->file, parts, COUNT(parts)) < 0;
    }
    return --events->room ? 0 : -EAGAIN;
}

int binder_events_open(struct binder_events *events, const struct binding *binding, int ready)
{
    *events = (struct binder_events){.binding = binding, .file = -1};
    events->ring = ring_buffer__new(binding->ring, on_record, events, NULL);
    if (!events->ring || epoll_ctl(ready, EPOLL_CTL_ADD, binding->ring,
                                   &(struct epoll_event){.events = EPOLLIN}) < 0)
        return fail_errno("cannot read the sandbox's events");
    return 0;
}

int binder_events_answer(struct binder_events *events, bool all, int socket)
{
    if (!events->ring)
        return message_answer(socket, 0, NULL, NULL, 0);
    events->room = all ? SIZE_MAX : KERNEL_EVENTS_BATCH;
    bool more = ring_buffer__consume(events->ring) == -EAGAIN;
    SCOPED_FD file = fd_take(&events->file);
    uint64_t before = events->told_lost;

    events->told_lost = MAX(before, binding_lost_events(events->binding) + events->dropped);
    if (file >= 0 && lseek(file, 0, SEEK_SET) < 0)
        return fail_errno("cannot pass the events on");
    return message_send(
        socket,
        json_pack("{sb sI}", "more", more, "lost", (json_int_t)(events->told_lost - before)), &file,
        file >= 0);
}

void binder_events_close(struct binder_events *events)
{
    ring_buffer__free(TAKE(events->ring));
}
