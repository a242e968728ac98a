/*
 * Containers on their way to being bound. Each waits for a resolver of its own, so one whose files
 * hang holds up neither the pod's network rules nor another container.
 */
#include "base/text.h"
#include "ipc/packet.h"
#include "node/pod_worker.h"
#include "node/spec.h"

/* A container that has yet to start can wait, though not for as long as its hook would. */
#define RUNNING_SECONDS 5
#define STARTING_SECONDS 15

static void job_free(struct bind_job **job)
{
    if (!*job)
        return;
    resolver_stop(&(*job)->resolver);
    sighting_close(&(*job)->sighting);
    tenant_free(&(*job)->tenant);
    fd_close(&(*job)->hook);
    json_decref((*job)->request);
    free(TAKE(*job));
}

static void drop(struct minder *minder, struct bind_job *job)
{
    TAILQ_REMOVE(&minder->jobs, job, siblings);
    job_free(&job);
    minder->changed = true;
}

static struct bind_job *find_job(const struct minder *minder, const char *id)
{
    LIST_EACH (job, &minder->jobs)
        if (text_is(job->tenant->id, id))
            return job;
    return NULL;
}

static const struct tenant *find_current(const struct minder *minder, const char *id)
{
    const struct tenant *known = minder_find(minder, id);

    return known && known->generation == minder->generation ? known : NULL;
}

static void answer_hook(struct minder *minder, const json_t *request, int hook, int result)
{
    const struct tenant refused = {
        .id = json_member(request, "id") ?: "",
        .name = spec_annotation(json_object_get(request, "config"), SPEC_CONTAINER_NAME) ?: ""};
    struct tenant *bound = minder_find(minder, refused.id);

    if (result < 0) {
        error_prefix("policy %s", json_member(minder->assignment, "policy"));
        if (!json_flag(minder->assignment, "audits"))
            minder_count(minder, refused.name, "refused");
        minder_complain(minder, &refused);
    }
    /* If the hook gave up, the container may be running, and its tasks would pass for the
     * runtime's. */
    if (packet_answer(hook, result, NULL, NULL, 0) < 0 && bound && bound->bound.binding.programs) {
        bound->bound.binding.entry.entered_before = clock_microseconds() * 1000;
        binding_arm(&bound->bound.binding);
    }
}

static void report(struct minder *minder, const json_t *request, int hook, int result)
{
    if (hook >= 0)
        answer_hook(minder, request, hook, result);
    else if (result < 0 && result != -ESRCH)
        minder_complain(minder, minder_find(minder, json_member(request, "id") ?: ""));
}

static int seconds_for(const struct bind_job *job)
{
    return job->hook < 0 ? RUNNING_SECONDS : STARTING_SECONDS;
}

/* Returns 1 if the job goes on, and is in the list. */
static int begin(struct minder *minder, json_t *request, int hook)
{
    SCOPED(job_free) struct bind_job *job = malloc(sizeof(*job));

    NEED(job);
    *job = (struct bind_job){.request = json_incref(request),
                             .sighting = SIGHTING_NONE,
                             .resolver = RESOLVER_NONE,
                             .hook = -1};
    if (hook >= 0 && (job->hook = fcntl(hook, F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno("cannot keep the hook waiting");
    TRY(minder_bind_network(minder, job));
    struct tenant *tenant = job->tenant;
    if (!(tenant->bound.planned.flags & BLY_BIND_FILES))
        return minder_bind_files(minder, job, 0);
    int result =
        resolver_start(&job->sighting, &tenant->policy, &tenant->bound.planned, &job->resolver);
    if (result < 0)
        return minder_bind_files(minder, job, result);
    if (!find_current(minder, tenant->id))
        job->deadline = clock_milliseconds() + seconds_for(job) * 1000ULL;
    struct bind_job *listed = TAKE(job);
    TAILQ_INSERT_TAIL(&minder->jobs, listed, siblings);
    return 1;
}

void minder_bind(struct minder *minder, json_t *request, int hook)
{
    const char *id = json_member(request, "id") ?: "";
    struct bind_job *earlier = find_job(minder, id);
    SCOPED_FD owned = hook;

    if (earlier)
        drop(minder, earlier);
    /* With both routes in use the hook runs twice. */
    int result = owned >= 0 && find_current(minder, id) ? 0 : begin(minder, request, owned);
    if (result <= 0)
        report(minder, request, owned, result);
}

bool minder_has_covered(const struct minder *minder, const char *id)
{
    const struct tenant *current = find_current(minder, id);
    const struct bind_job *job = find_job(minder, id);

    if (job)
        return job->tenant->generation == minder->generation;
    return current && (!current->retry_at || current->retry_at > clock_milliseconds());
}

static int collect(struct bind_job *job)
{
    /* This comes first, so that one which answers in between is not taken for stuck. */
    bool stuck = job->deadline && job->deadline < clock_milliseconds() &&
                 !resolver_is_runnable(&job->resolver);
    int result = resolver_collect(&job->resolver, &job->tenant->bound.planned);

    if (result == -EAGAIN && stuck)
        return fail(ETIMEDOUT, "its files gave no answer in %d s", seconds_for(job));
    return result;
}

void minder_tend_jobs(struct minder *minder)
{
    LIST_EACH (job, &minder->jobs) {
        int resolved = collect(job);

        if (resolved == -EAGAIN)
            continue;
        report(minder, job->request, job->hook, minder_bind_files(minder, job, resolved));
        drop(minder, job);
    }
}

void minder_drop_jobs(struct minder *minder)
{
    LIST_EACH (job, &minder->jobs)
        drop(minder, job);
}

bool minder_is_behind(const struct minder *minder)
{
    LIST_EACH (job, &minder->jobs)
        if (job->hook < 0 && job->deadline)
            return true;
    return false;
}
