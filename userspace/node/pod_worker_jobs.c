/*
 * The containers that are being bound. Each waits for a resolver of its own, so one whose files
 * hang holds up neither the pod's network rules nor another container.
 */
#include "base/text.h"
#include "ipc/message.h"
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
    container_info_close(&(*job)->info);
    fd_close(&(*job)->pod.cgroup);
    bound_cgroup_free(&(*job)->container);
    fd_close(&(*job)->hook);
    json_decref((*job)->request);
    free(TAKE(*job));
}

static void drop(struct pod_worker *worker, struct bind_job *job)
{
    TAILQ_REMOVE(&worker->jobs, job, siblings);
    job_free(&job);
    worker->changed = true;
}

static struct bind_job *find_job(const struct pod_worker *worker, const char *id)
{
    LIST_EACH (job, &worker->jobs)
        if (text_is(job->container->id, id))
            return job;
    return NULL;
}

static const struct bound_cgroup *find_current(const struct pod_worker *worker, const char *id)
{
    const struct bound_cgroup *known = pod_worker_find(worker, id);

    return known && known->generation == worker->generation ? known : NULL;
}

static void answer_hook(struct pod_worker *worker, const json_t *request, int hook, int result)
{
    const struct bound_cgroup refused = {
        .id = json_member(request, "id") ?: "",
        .name = spec_annotation(json_object_get(request, "config"), SPEC_CONTAINER_NAME) ?: ""};
    struct bound_cgroup *bound = pod_worker_find(worker, refused.id);

    if (result < 0) {
        error_prefix("policy %s", json_member(worker->assignment, "policy"));
        if (!json_flag(worker->assignment, "audits"))
            pod_worker_count(worker, refused.name, "refused");
        pod_worker_complain(worker, &refused);
    }
    /*
     * If the hook gave up, the container may be running. Its tasks must not be taken for the
     * runtime's, which are exempt from the file rules until they exec.
     */
    if (message_answer(hook, result, NULL, NULL, 0) < 0 && bound && bound->bound.binding.programs) {
        bound->bound.binding.entry.entered_before = clock_microseconds() * 1000;
        binding_arm(&bound->bound.binding);
    }
}

static void report(struct pod_worker *worker, const json_t *request, int hook, int result)
{
    if (hook >= 0)
        answer_hook(worker, request, hook, result);
    else if (result < 0 && result != -ESRCH)
        pod_worker_complain(worker, pod_worker_find(worker, json_member(request, "id") ?: ""));
}

static int seconds_for(const struct bind_job *job)
{
    return job->hook < 0 ? RUNNING_SECONDS : STARTING_SECONDS;
}

/* Returns 1 if the job goes on, and is in the list. */
static int begin(struct pod_worker *worker, json_t *request, int hook)
{
    SCOPED(job_free) struct bind_job *job = malloc(sizeof(*job));

    NEED(job);
    *job = (struct bind_job){.request = json_incref(request),
                             .info = CONTAINER_INFO_NONE,
                             .pod.cgroup = -1,
                             .resolver = RESOLVER_NONE,
                             .hook = -1};
    if (hook >= 0 && (job->hook = fcntl(hook, F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno("cannot keep the hook waiting");
    TRY(pod_worker_bind_network(worker, job));
    struct bound_cgroup *container = job->container;
    if (!(container->bound.planned.flags & BLY_BIND_FILES))
        return pod_worker_bind_files(worker, job, 0);
    int result =
        resolver_start(&job->info, &container->policy, &container->bound.planned, &job->resolver);
    if (result < 0)
        return pod_worker_bind_files(worker, job, result);
    if (!find_current(worker, container->id))
        job->deadline = clock_milliseconds() + seconds_for(job) * 1000ULL;
    struct bind_job *listed = TAKE(job);
    TAILQ_INSERT_TAIL(&worker->jobs, listed, siblings);
    return 1;
}

void pod_worker_bind(struct pod_worker *worker, json_t *request, int hook)
{
    const char *id = json_member(request, "id") ?: "";
    struct bind_job *earlier = find_job(worker, id);
    SCOPED_FD owned = hook;

    if (earlier)
        drop(worker, earlier);
    /* With both NRI and the base spec in use, the hook runs twice. */
    int result = owned >= 0 && find_current(worker, id) ? 0 : begin(worker, request, owned);
    if (result <= 0)
        report(worker, request, owned, result);
}

bool pod_worker_has_covered(const struct pod_worker *worker, const char *id)
{
    const struct bound_cgroup *current = find_current(worker, id);
    const struct bind_job *job = find_job(worker, id);

    if (job)
        return job->container->generation == worker->generation;
    return current && (!current->retry_at || current->retry_at > clock_milliseconds());
}

static int collect(struct bind_job *job)
{
    /* Check this first, so that a resolver which answers in between is not taken for stuck. */
    bool stuck = job->deadline && job->deadline < clock_milliseconds() &&
                 !resolver_is_runnable(&job->resolver);
    int result = resolver_collect(&job->resolver, &job->container->bound.planned);

    if (result == -EAGAIN && stuck)
        return fail(ETIMEDOUT, "its files gave no answer in %d s", seconds_for(job));
    return result;
}

void pod_worker_tend_jobs(struct pod_worker *worker)
{
    LIST_EACH (job, &worker->jobs) {
        int resolved = collect(job);

        if (resolved == -EAGAIN)
            continue;
        report(worker, job->request, job->hook, pod_worker_bind_files(worker, job, resolved));
        drop(worker, job);
    }
}

void pod_worker_drop_jobs(struct pod_worker *worker)
{
    LIST_EACH (job, &worker->jobs)
        drop(worker, job);
}

bool pod_worker_is_behind(const struct pod_worker *worker)
{
    LIST_EACH (job, &worker->jobs)
        if (job->hook < 0 && job->deadline)
            return true;
    return false;
}
