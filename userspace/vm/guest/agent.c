#include "vm/guest/agent.h"

#include <bpf/libbpf.h>
#include <linux/random.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "base/fd.h"
#include "enforce/bind.h"
#include "events.h"
#include "vm/guest/endings.h"
#include "vm/guest/sandbox.h"

#define AHEAD_NANOSECONDS_MAX 1000000000

struct guest_agent {
    struct wire wire;
    struct guest *guest;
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

static int take_terms(struct guest_agent *agent, const struct frame *frame)
{
    struct guest *guest = agent->guest;
    struct unpacked_terms given;

    TRY(guest_terms_unpack(frame, &given));
    TRY(reseed(&given.terms));
    TRY(cgroup_limit(&guest->cgroup,
                     &(struct limits){.memory = given.terms.memory, .pids = given.terms.pids}, 1));
    agent->binding.entry.flags = given.terms.binding_flags;
    agent->binding.entry.first_baseline_rule = given.terms.first_baseline_rule;
    return binding_set_table(&agent->binding, &given.table);
}

/* A command may open its pipes again, through /dev/stdout. */
static int open_stream(struct guest_agent *agent, uint32_t id, enum stream_use use)
{
    const enum stream_use both = STREAM_READS | STREAM_WRITES;
    struct frame *next = &agent->next;
    size_t at = next->fd_count;
    int ends[2] = {-1, -1};

    if (at == CHANNEL_FDS_MAX || (!use && !at))
        return fail(EBADMSG, "a frame is malformed");
    agent->outputs[at] = NULL;
    if ((!use          ? ends[1] = fcntl(next->fds[at - 1], F_DUPFD_CLOEXEC, 0)
         : use == both ? socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)
                       : pipe2(ends, O_CLOEXEC) ?: fchmod(*ends, 0666)) < 0)
        return fail_errno("cannot make a stream in the guest");
    bool reads = use == STREAM_READS;
    next->fds[next->fd_count++] = ends[!reads];
    if (!use)
        return 0;
    return wire_add(&agent->wire, id, ends[reads], use == both ? both : both & ~use,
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
        TRY(take_terms(agent, frame));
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
    const enum stream_use both = STREAM_READS | STREAM_WRITES;
    struct guest_agent *agent = (struct guest_agent *)wire;
    SCOPED(frame_release) struct frame frame = {0};

    if (channel_receive(TAILQ_FIRST(&wire->streams)->fd, &frame) < 0)
        return fail(EPIPE, "the sandbox's init ended unexpectedly");
    if (frame.type == FRAME_LAUNCHED)
        return wire_add(wire, STREAM_FILES, fd_take(&frame.fds[0]), both, NULL)
                   ?: wire_add(wire, STREAM_PACKETS, fd_take(&frame.fds[1]), both, NULL);
    if (frame.type == FRAME_ENDED) {
        endings_note(frame.id, frame.value);
        return 0;
    }
    if (frame.type == FRAME_READY)
        TRY(binding_arm(&agent->binding));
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

int agent_run(struct guest *guest, int channel)
{
    static struct guest_agent agent;
    const struct frame_head ready = {.type = FRAME_READY};

    agent = (struct guest_agent){.wire = {guest->port, CHANNEL_BYTES_MAX, on_channel, on_frame},
                                 .guest = guest};
    signal(SIGPIPE, SIG_IGN);
    TRY(prepare_binding(&agent));
    /* This waits until the host is there. */
    TRY(fd_write_all(guest->port, &ready, sizeof(ready)));
    int result = wire_open(&agent.wire, channel);
    while (result == 0)
        result = step(&agent);
    /* Told why, the supervisor ends the sandbox. */
    if (wire_send(&agent.wire, frame_of_result(result)) == 0)
        wire_step(&agent.wire, NULL, 0, 0);
    sleep(1);
    return result;
}
