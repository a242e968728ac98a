#include "vm/guest/agent.h"

#include <bpf/libbpf.h>
#include <inttypes.h>
#include <linux/random.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "base/clock.h"
#include "base/exit_codes.h"
#include "base/fd.h"
#include "enforce/bind.h"
#include "enforce/oom.h"
#include "events.h"
#include "vm/guest/endings.h"
#include "vm/terms.h"

#define AHEAD_NANOSECONDS_MAX 1000000000

struct guest_agent {
    struct mux mux;
    struct guest *guest;
    int shared_memory;
    struct binding binding;
    struct ring_buffer *ring;
    struct oom_watch oom;
    struct frame next; /* only its descriptors, which MUX_OPEN gathers */
    struct mux_stream *outputs[CHANNEL_FDS_MAX];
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
    struct mux *mux = &agent->mux;

    /* The proof that the programs run has left one in this slot. */
    if (((const struct bly_event *)data)->cgroup != agent->binding.entry.cgroup)
        return 0;
    TRY(mux_send(mux, (struct frame){FRAME_EVENT, .size = size, .bytes = data}));
    return mux_has_credit(mux) ? 0 : -EAGAIN;
}

/* While the supervisor is behind, the kernel counts what does not fit as lost. */
static int send_events(struct guest_agent *agent)
{
    int result = mux_has_credit(&agent->mux) ? ring_buffer__consume(agent->ring) : 0;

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
    mux_acknowledge(&agent->mux, frame->size - sizeof(terms.confinement));
    return mux_deliver(&agent->mux,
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
    int result;
    if (!use)
        result = ends[1] = fcntl(next->fds[at - 1], F_DUPFD_CLOEXEC, 0);
    else if (use == STREAM_BOTH)
        result = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    else
        result = pipe2(ends, O_CLOEXEC) ?: fchmod(*ends, 0666);
    if (result < 0)
        return fail_errno("cannot make a stream in the guest");
    bool reads = use == STREAM_READS;
    next->fds[next->fd_count++] = ends[!reads];
    if (!use)
        return 0;
    return mux_add(&agent->mux, id, ends[reads], use == STREAM_BOTH ? use : STREAM_BOTH & ~use,
                   reads ? NULL : &agent->outputs[at]);
}

static int on_frame(struct mux *mux, const struct frame *frame)
{
    struct guest_agent *agent = (struct guest_agent *)mux;

    if (frame->type == MUX_CLOCK)
        return set_clock(frame);
    if (frame->type == MUX_OPEN)
        return open_stream(agent, frame->id, frame->value);
    if (frame->type == FRAME_CONFINE)
        return take_terms(agent, frame);
    if (frame->type == FRAME_SPAWN)
        TRY(endings_expect(frame->id, agent->oom.seen));
    if (frame->type == FRAME_SIGNAL && frame->value == SIGKILL && endings_find(frame->id))
        ending_note_kill(endings_find(frame->id));

    struct frame whole = *frame;
    for (; whole.fd_count < agent->next.fd_count; whole.fd_count++) {
        whole.fds[whole.fd_count] = agent->next.fds[whole.fd_count];
        if (frame->type == FRAME_SPAWN && agent->outputs[whole.fd_count])
            agent->outputs[whole.fd_count]->process = frame->id;
    }
    agent->next.fd_count = 0;
    return mux_deliver(mux, &whole);
}

static void note_end(const struct guest_agent *agent, struct ending *ending, int status)
{
    bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;

    ending->has_ended = true;
    ending->status = status;
    ending->starved =
        (killed || status == W_EXITCODE(EXIT_SIGNAL + SIGKILL, 0)) &&
        oom_watch_explains(&agent->oom, ending->earlier_oom_kills, killed ? ending->pid : 0);
}

static int on_channel(struct mux *mux)
{
    struct guest_agent *agent = (struct guest_agent *)mux;
    SCOPED(frame_release) struct frame frame = {0};

    if (channel_receive(TAILQ_FIRST(&mux->streams)->fd, &frame) < 0)
        return fail(EPIPE, "the sandbox's init ended unexpectedly");
    struct ending *ending = endings_find(frame.id);
    if (ending && frame.type == FRAME_ENDED) {
        note_end(agent, ending, frame.value);
        return 0;
    }
    if (ending && frame.type == FRAME_STARTED)
        ending->pid = frame.value;
    if (ending && (frame.type == FRAME_NOT_STARTED || frame.type == FRAME_FAILED)) {
        ending_free(mux, ending);
        TRY(send_events(agent));
    }
    return mux_send(mux, frame);
}

static int send_ending(struct guest_agent *agent, const struct ending *ending)
{
    struct usage usage = cgroup_usage(&agent->guest->cgroup);
    struct guest_counts counts = {usage.oom_kills, usage.forks_refused, usage.peak_pids,
                                  (int64_t)binding_lost_events(&agent->binding)};

    TRY(send_events(agent));
    TRY(mux_send(&agent->mux, (struct frame){FRAME_COUNTS, ending->id, ending->starved,
                                             sizeof(counts), .bytes = (char *)&counts}));
    return mux_send(&agent->mux, (struct frame){FRAME_ENDED, ending->id, .value = ending->status});
}

static int step(struct guest_agent *agent)
{
    struct mux *mux = &agent->mux;
    int patience = -1;

    for (struct ending *due; mux_has_credit(mux) && (due = endings_due(mux, &patience));) {
        TRY(send_ending(agent, due));
        ending_free(mux, due);
    }
    struct pollfd own[] = {{mux_has_credit(mux) ? agent->binding.ring : -1, POLLIN, 0},
                           {agent->oom.notice, POLLIN, 0}};
    TRY(mux_step(mux, own, COUNT(own), oom_watch_patience(&agent->oom, patience)));
    oom_watch_look(&agent->oom, own[1].revents);
    return own[0].revents ? send_events(agent) : 0;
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

    agent = (struct guest_agent){
        .mux = {guest->port, CHANNEL_BYTES_MAX, on_channel, .on_frame = on_frame},
        .guest = guest,
        .shared_memory = sandbox->shared_memory};
    signal(SIGPIPE, SIG_IGN);
    oom_watch_open(&agent.oom, &guest->cgroup, true);
    TRY(prepare_binding(&agent));
    TRY(mux_open(&agent.mux, sandbox->channel, sandbox->fuse, sandbox->tap));
    /* This waits until the host is there. */
    while (write(guest->port, &ready, sizeof(ready)) < 0)
        usleep(1000);
    while (result == 0)
        result = step(&agent);
    /* Told why, the supervisor ends the sandbox. */
    if (mux_send(&agent.mux, frame_of_result(result)) == 0)
        mux_step(&agent.mux, NULL, 0, 0);
    sleep(1);
    return result;
}
