#include "node/pod_worker.h"

#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "ipc/packet.h"
#include "node/cri.h"
#include "node/paths.h"
#include "node/record.h"

#define STATUS_MILLISECONDS 500
#define WAITS_MAX 256

static void deliver_gateways(void *context, const struct event *event)
{
    minder_deliver(context, NULL, event);
}

static void drop(struct minder *minder, struct tenant *tenant)
{
    TAILQ_REMOVE(&minder->containers, tenant, siblings);
    tenant_free(&tenant);
    minder->changed = true;
}

static void end(struct minder *minder, struct tenant *tenant)
{
    minder_note(minder, tenant, NULL, "teardown", NULL, NULL);
    pod_record_forget(minder->folder, tenant->id);
    drop(minder, tenant);
}

/* The pod's events come first, while the containers that caused them are still known. */
static void tend(struct minder *minder)
{
    if (minder->pod && !tenant_tend(minder->pod)) {
        minder_stop_gateway(minder);
        tenant_free(&minder->pod);
        fd_close(&minder->network);
    }
    network_relay(&minder->gateway);
    LIST_EACH (tenant, &minder->containers)
        if (!tenant_tend(tenant))
            end(minder, tenant);
}

static void bind_running(struct minder *minder, const char *id)
{
    json_auto_t *request = NULL;

    if (minder_has_covered(minder, id))
        return;
    int result = cri_describe(minder->options->cri, id, &request);
    if (result == 0)
        minder_bind(minder, request, -1);
    else if (result != -ESRCH)
        minder_complain(minder, minder_find(minder, id));
    minder_tend_jobs(minder);
}

/* Under gVisor a container has no cgroup of its own to end with. */
static void forget_guests(struct minder *minder, const json_t *running)
{
    LIST_EACH (tenant, &minder->containers) {
        bool listed = false;

        JSON_EACH (id, running)
            listed |= text_is(json_string_value(id) ?: "", tenant->id);
        if (listed)
            tenant->expected_until = 0;
        else if (minder->pod && tenant->cgroup == minder->pod->cgroup &&
                 tenant->expected_until < clock_milliseconds())
            end(minder, tenant);
    }
}

static void catch_up(struct minder *minder, const json_t *running)
{
    bool was_troubled = minder->troubled;

    if (!was_troubled)
        *minder->trouble = '\0';
    minder->troubled &= json_array_size(running) == 0;
    JSON_EACH (id, running)
        bind_running(minder, json_string_value(id) ?: "");
    forget_guests(minder, running);
    if (minder_tend_gateway(minder) < 0)
        minder_complain(minder, NULL);
    network_catch_up(&minder->gateway);
    minder->changed |=
        !minder->synced || was_troubled != minder->troubled || minder->gateway.started;
    minder->synced = true;
}

static int serve(struct minder *minder)
{
    SCOPED_PARCEL request = {0};
    int result = packet_receive(STDIN_FILENO, PACKET_BYTES_MAX, &request);
    const char *op = json_member(request.json, "op") ?: "";

    if (result < 0)
        return result == -EAGAIN ? 0 : result;
    if (text_is(op, "assign")) {
        json_decref(minder->assignment);
        minder->assignment = json_incref(request.json);
        minder->generation++;
        minder->synced = false;
    } else if (text_is(op, "bind") && request.fd_count == 1) {
        minder_bind(minder, request.json, fd_take(&request.fds[0]));
    } else if (text_is(op, "sync")) {
        catch_up(minder, json_object_get(request.json, "running"));
    }
    return 0;
}

static size_t add_waits(const struct tenant *tenant, struct pollfd *waits, size_t count)
{
    if (!tenant || count + 2 > WAITS_MAX)
        return count;
    waits[count++] = (struct pollfd){.fd = tenant->bound.binding.ring, .events = POLLIN};
    waits[count++] = (struct pollfd){.fd = tenant->bound.presence, .events = POLLPRI};
    return count;
}

static void await(const struct minder *minder)
{
    struct pollfd waits[WAITS_MAX] = {{.fd = STDIN_FILENO, .events = POLLIN},
                                      {.fd = minder->gateway.events, .events = POLLIN}};
    size_t count = add_waits(minder->pod, waits, 2);

    LIST_EACH (tenant, &minder->containers)
        count = add_waits(tenant, waits, count);
    LIST_EACH (job, &minder->jobs)
        if (count < WAITS_MAX)
            waits[count++] = (struct pollfd){.fd = job->resolver.link, .events = POLLIN};
    poll(waits, count, minder->changed || !TAILQ_EMPTY(&minder->jobs) ? STATUS_MILLISECONDS : -1);
}

static int prepare(struct minder *minder, struct arena *arena, const struct caller *caller)
{
    const char *folder = path_join(arena, NODE_PODS, minder->uid);

    NEED(folder && (minder->counts = json_object()));
    if ((mkdir(folder, 0700) < 0 && errno != EEXIST) ||
        (minder->folder = open(folder, O_PATH | O_CLOEXEC)) < 0)
        return fail_errno("cannot make %s", folder);
    TAILQ_INIT(&minder->containers);
    TAILQ_INIT(&minder->jobs);
    minder->sink = (struct event_sink){deliver_gateways, minder};
    network_init(&minder->gateway, minder->uid, &minder->sink);
    TRY(machine_open(arena, caller, &minder->machine));
    TRY(machine_probe(arena, &minder->machine));
    pins_unlock(&minder->machine.state);
    return 0;
}

int minder_run(const struct node_options *options, const struct caller *caller, const char *uid)
{
    static struct minder minder;
    static struct arena arena;

    minder = (struct minder){.options = options, .uid = uid, .network = -1};
    TRY(prepare(&minder, &arena, caller));
    for (uint64_t told = 0; serve(&minder) == 0; await(&minder)) {
        minder_tend_jobs(&minder);
        tend(&minder);
        if (minder.changed && clock_milliseconds() >= told + STATUS_MILLISECONDS) {
            minder_send_status(&minder);
            told = clock_milliseconds();
        }
    }
    minder_drop_jobs(&minder);
    minder_stop_gateway(&minder);
    tend(&minder);
    minder_send_status(&minder);
    return 0;
}
