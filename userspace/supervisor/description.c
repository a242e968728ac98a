#include "supervisor/description.h"

#include <sys/param.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "ipc/protocol.h"
#include "policy/digest.h"
#include "supervisor/ports.h"
#include "supervisor/questions.h"

#define NOTES_MAX 20

/* The members that a caller can change. */
static int describe_settings(const struct supervisor *supervisor, json_t *description)
{
    json_auto_t *labels = json_array();
    struct timespec expires = timespec_of(supervisor->deadline - supervisor->claimed_at);
    const char *name;
    json_t *value;

    json_object_foreach (supervisor->labels, name, value)
        TRY(json_array_append_new(labels, json_pack("{ss sO}", "key", name, "value", value)));
    expires.tv_nsec += supervisor->started.tv_nsec;
    expires = (struct timespec){expires.tv_sec + supervisor->started.tv_sec +
                                    expires.tv_nsec / 1000000000,
                                expires.tv_nsec % 1000000000};
    if (supervisor->deadline)
        TRY(json_object_set_new(description, "expires", json_time(expires)));
    return json_object_set(description, "labels", labels)
               ?: json_object_set_new(description, "published", ports_describe(supervisor));
}

static int describe_plan(const struct plan *plan, json_t *description)
{
    return json_object_update_new(
        description,
        json_pack("{sI sI sI so sb}", "memory", (json_int_t)plan->limits.memory, "cpus",
                  (json_int_t)plan->limits.cpus, "disk", (json_int_t)plan->limits.disk, "home",
                  json_utf8(plan->resolved.home), "as_root", policy_is_root(plan->policy)));
}

static json_int_t bytes_used(int folder)
{
    struct statfs status;

    return folder >= 0 && fstatfs(folder, &status) == 0
               ? (json_int_t)(status.f_blocks - status.f_bfree) * status.f_bsize
               : 0;
}

int supervisor_measure(const struct supervisor *supervisor, json_t **out)
{
    const struct sandbox *sandbox = &supervisor->sandbox;
    int64_t cpu_time = cgroup_usage(&sandbox->cgroup).cpu_time,
            memory = cgroup_memory(&sandbox->cgroup);

    if (cpu_time < 0 || memory < 0)
        return fail(ENOTSUP, "the sandbox has no cgroup that counts its memory and CPU");
    NEED(*out = json_pack("{sI sI sI sI}", "cpu_microseconds", (json_int_t)cpu_time, "memory",
                          (json_int_t)memory, "cache",
                          (json_int_t)MAX(cgroup_cache(&sandbox->cgroup), 0), "disk",
                          bytes_used(sandbox->init.workspace) + bytes_used(sandbox->init.home)));
    return 0;
}

json_t *supervisor_describe(const struct supervisor *supervisor)
{
    const struct plan *plan = supervisor->sandbox.plan;
    json_auto_t *partial = json_array();
    json_auto_t *unobserved = json_array();
    char digest[POLICY_DIGEST_SIZE] = "";
    int lost = policy_digest(plan->policy, digest);

    VEC_EACH (status, &supervisor->sandbox.statuses)
        if (rule_status_asked_by(status) && status->limit && json_array_size(partial) < NOTES_MAX)
            lost |= json_array_append_new(
                partial, json_sprintf("%s: %s", rule_status_asked_by(status), status->limit));
    VEC_EACH (kind, &plan->unobserved)
        lost |= json_array_append_new(unobserved, json_text(*kind));
    json_auto_t *description =
        json_pack("{ss ss ss ss si so sO sO si so}", "sandbox", supervisor->sandbox.id, "state",
                  supervisor->state, "policy_hash", digest, "substrate",
                  substrate_name(policy_substrate(plan->policy)), "pid", getpid(), "started",
                  json_time(supervisor->started), "partial", partial, "unobserved", unobserved,
                  "protocol", SESSION_PROTOCOL, "questions", questions_describe(supervisor));
    return lost || json_object_update(description, supervisor->about) < 0 ||
                   describe_plan(plan, description) < 0 ||
                   describe_settings(supervisor, description) < 0
               ? NULL
               : json_incref(description);
}
