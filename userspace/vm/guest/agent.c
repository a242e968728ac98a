#include "vm/guest/agent.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <linux/random.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "enforce/bind.h"
#include "events.h"
#include "vm/guest/endings.h"
#include "vm/terms.h"

#define AHEAD_NANOSECONDS_MAX 1000000000

struct guest_agent {
    struct wire wire;
    struct guest *guest;
    int shared_memory;
    struct binding binding;
    struct ring_buffer *ring;
    struct frame next; /* only its descriptors, which WIRE_OPEN gathers */
    struct stream *outputs[CHANNEL_FDS_MAX];
};

/* Every copy of a saved guest would give the same random bytes. */
static int reseed(const struct guest_terms *terms)
{
    struct {
        int bits, size;
        uint8_t bytes[sizeof(terms->seed)];
    } entropy = {8 * sizeof(entropy.bytes), sizeof(entropy.bytes), {0}};
    SCOPED_FD random = open("/dev/random", O_WRONLY | O_CLOEXEC);

    memcpy(entropy.bytes, terms->seed, sizeof(entropy.bytes));
    if (ioctl(random, RNDADDENTROPY, &entropy) < 0 || ioctl(random, RNDRESEEDCRNG) < 0)
        return fail_errno("cannot give the guest fresh randomness");
    return 0;
}

/* The host's time is old when it arrives, so a clock that is a little ahead of it is right. */
static int set_clock(const struct frame *frame)
{
    struct timespec host, own;

    memcpy(&host, frame->bytes, sizeof(host));
    clock_gettime(CLOCK_REALTIME, &own);
    if (nanoseconds(own) - nanoseconds(host) > AHEAD_NANOSECONDS_MAX &&
        clock_settime(CLOCK_REALTIME, &host) < 0)
        return fail_errno("cannot set the guest's clock");
    return 0;
}

static int on_record(void *context, void *data, size_t size)
{
    struct guest_agent *agent = context;
    struct wire *wire = &agent->wire;

    /* The proof that the programs run has left one in this slot. */
    if (((const struct bly_event *)data)->cgroup != agent->binding.entry.cgroup)
        return 0;
    TRY(wire_send(wire, (struct frame){FRAME_EVENT, .size = size, .bytes = data}));
    return wire_has_credit(wire) ? 0 : -EAGAIN;
}

/* While the supervisor is behind, the kernel counts what does not fit as lost. */
static int send_events(struct guest_agent *agent)
{
    int result = wire_has_credit(&agent->wire) ? ring_buffer__consume(agent->ring) : 0;

    return result == -EAGAIN || result > 0 ? 0 : result;
}

static int resize(int mount, uint64_t size)
{
    SCOPED_FD context = fspick(mount, "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH);
    char text[24];

    snprintf(text, sizeof(text), "%" PRIu64, size);
    if (fsconfig(context, FSCONFIG_SET_STRING, "size", text, 0) < 0 ||
        fsconfig(context, FSCONFIG_CMD_RECONFIGURE, NULL, NULL, 0) < 0)
        return fail_errno("cannot give /dev/shm its size");
    return 0;
}

static int take_terms(struct guest_agent *agent, const struct frame *frame)
{
    struct guest_terms terms;

    memcpy(&terms, frame->bytes, sizeof(terms));
    const struct bly_table table = {terms.layout, (const void *)(frame->bytes + sizeof(terms)),
                                    (frame->size - sizeof(terms)) / sizeof(union bly_page)};
    TRY(reseed(&terms));
    TRY(cgroup_limit(&agent->guest->cgroup,
                     &(struct limits){.memory = terms.memory, .pids = terms.pids}, 1));
    if (terms.shared_memory && terms.shared_memory != GUEST_SHARED_MEMORY)
        TRY(resize(agent->shared_memory, terms.shared_memory));
    agent->binding.entry.flags = terms.binding_flags;
    agent->binding.entry.first_baseline_rule = terms.first_baseline_rule;
    TRY(binding_set_table(&agent->binding, &table));
    TRY(binding_arm(&agent->binding));
    return wire_deliver(&agent->wire,
                        &(struct frame){FRAME_CONFINE, .size = sizeof(terms.confinement),
                                        .bytes = (char *)&terms.confinement});
}

/* A command may open its pipes again, through /dev/stdout. */
static int open_stream(struct guest_agent *agent, uint32_t id, enum stream_use use)
{
    struct frame *next = &agent->next;
    size_t at = next->fd_count;
    int ends[2] = {-1, -1};

    if (at == CHANNEL_FDS_MAX || (!use && !at))
        return fail(EBADMSG, "a frame is malformed");
    agent->outputs[at] = NULL;
    if ((!use          ? ends[1] = fcntl(next->fds[at - 1], F_DUPFD_CLOEXEC, 0)
         : use == STREAM_BOTH ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                       : pipe2(ends, O_CLOEXEC) ?: fchmod(*ends, 0666)) < 0)
        return fail_errno("cannot make a stream in the guest");
    bool reads = use == STREAM_READS;
    next->fds[next->fd_count++] = ends[!reads];
    if (!use)
        return 0;
    return wire_add(&agent->wire, id, ends[reads], use == STREAM_BOTH ? use : STREAM_BOTH & ~use,
                    reads ? NULL : &agent->outputs[at]);
}

static int on_frame(struct wire *wire, const struct frame *frame)
{
    struct guest_agent *agent = (struct guest_agent *)wire;

    if (frame->type == WIRE_CLOCK)
        return set_clock(frame);
    if (frame->type == WIRE_OPEN)
        return open_stream(agent, frame->id, frame->value);
    if (frame->type == FRAME_CONFINE)
        return take_terms(agent, frame);
    if (frame->type == FRAME_SPAWN)
        TRY(endings_expect(frame->id));
    if (frame->type == FRAME_SIGNAL && frame->value == SIGKILL)
        endings_note_kill(frame->id);

    struct frame whole = *frame;
    for (; whole.fd_count < agent->next.fd_count; whole.fd_count++) {
        whole.fds[whole.fd_count] = agent->next.fds[whole.fd_count];
        if (frame->type == FRAME_SPAWN && agent->outputs[whole.fd_count])
            agent->outputs[whole.fd_count]->process = frame->id;
    }
    agent->next.fd_count = 0;
    return wire_deliver(wire, &whole);
}

static int on_channel(struct wire *wire)
{
    struct guest_agent *agent = (struct guest_agent *)wire;
    SCOPED(frame_release) struct frame frame = {0};

    if (channel_receive(TAILQ_FIRST(&wire->streams)->fd, &frame) < 0)
        return fail(EPIPE, "the sandbox's init ended unexpectedly");
    if (frame.type == FRAME_ENDED) {
        endings_note(frame.id, frame.value);
        return 0;
    }
    if (frame.type == FRAME_NOT_STARTED || frame.type == FRAME_FAILED) {
        endings_drop(wire, frame.id);
        TRY(send_events(agent));
    }
    return wire_send(wire, frame);
}

static int send_ending(struct guest_agent *agent, struct frame ended)
{
    struct usage usage = cgroup_usage(&agent->guest->cgroup);
    struct guest_counts counts = {usage.oom_kills, usage.forks_refused, usage.peak_pids,
                                  (int64_t)binding_lost_events(&agent->binding)};

    TRY(send_events(agent));
    TRY(wire_send(&agent->wire,
                  (struct frame){FRAME_COUNTS, .size = sizeof(counts), .bytes = (char *)&counts}));
    return wire_send(&agent->wire, ended);
}

static int step(struct guest_agent *agent)
{
    struct pollfd ring = {-1, POLLIN, 0};
    struct frame ended;
    int patience = -1;

    while (wire_has_credit(&agent->wire) && endings_next(&agent->wire, &ended, &patience))
        TRY(send_ending(agent, ended));
    if (wire_has_credit(&agent->wire))
        ring.fd = agent->binding.ring;
    TRY(wire_step(&agent->wire, &ring, 1, patience));
    return ring.revents ? send_events(agent) : 0;
}

static int prepare_binding(struct guest_agent *agent)
{
    const struct guest *guest = agent->guest;
    static const union bly_page page;
    const struct bly_table empty = {.pages = &page, .page_count = 1};

    TRY(binding_prepare(&guest->machine.programs, guest->cgroup.fds[CGROUP_UNIFIED], &empty,
                        BLY_BIND_FILES, &agent->binding));
    agent->ring = ring_buffer__new(agent->binding.ring, on_record, agent, NULL);
    if (!agent->ring || ring_buffer__consume(agent->ring) < 0)
        return fail_errno("cannot read the guest's events");
    return 0;
}

int agent_run(struct guest *guest, const struct guest_sandbox *sandbox)
{
    static struct guest_agent agent;
    const struct frame_head ready = {.type = FRAME_READY};
    int result = 0;

    agent = (struct guest_agent){.wire = {guest->port, CHANNEL_BYTES_MAX, on_channel, on_frame},
                                 .guest = guest,
                                 .shared_memory = sandbox->shared_memory};
    signal(SIGPIPE, SIG_IGN);
    TRY(prepare_binding(&agent));
    TRY(wire_open(&agent.wire, sandbox->channel, sandbox->fuse, sandbox->tap));
    /* This waits until the host is there. */
    while (write(guest->port, &ready, sizeof(ready)) < 0)
        usleep(1000);
    while (result == 0)
        result = step(&agent);
    /* Told why, the supervisor ends the sandbox. */
    if (wire_send(&agent.wire, frame_of_result(result)) == 0)
        wire_step(&agent.wire, NULL, 0, 0);
    sleep(1);
    return result;
}
