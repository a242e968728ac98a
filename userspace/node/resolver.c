#include "node/resolver.h"

#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"
#include "ipc/helper.h"
#include "ipc/message.h"
#include "netrules/egress_message.h"

#define PROCESSOR_SECONDS 5
#define REAP_MILLISECONDS 100

static int resolve_and_answer(struct container_info *info, struct policy *policy,
                              const struct plan *before)
{
    json_auto_t *limits = json_array();
    struct container_plan planned;

    if (setrlimit(RLIMIT_CPU, &(struct rlimit){PROCESSOR_SECONDS, PROCESSOR_SECONDS}) < 0)
        return fail_errno("cannot limit the resolver");
    TRY(container_enter_mounts(info));
    TRY(container_plan(policy, info, before->host, &planned));
    for (size_t i = before->statuses.count; i < planned.plan.statuses.count; i++) {
        const struct rule_status *status = &planned.plan.statuses.at[i];

        NEED(json_array_append_new(limits, json_pack("{si so}", "rule", status->rule, "limit",
                                                     json_text(status->limit))) == 0);
    }
    SCOPED_FD file = table_pack(&planned.plan.table);
    TRY(file);
    return message_send(STDIN_FILENO, json_pack("{sO}", "limits", limits), &file, 1);
}

int resolver_start(struct container_info *info, struct policy *policy,
                   const struct container_plan *planned, struct resolver_process *out)
{
    struct helper child = HELPER_NONE;

    out->pid = helper_fork(
        (struct helper_setup){.name = "bailey-resolver", .kept = &info->process, .kept_count = 1},
        &child);
    out->link = child.socket;
    out->pidfd = child.process;
    if (out->pid != 0)
        return out->pid < 0 ? out->pid : 0;
    int result = resolve_and_answer(info, policy, &planned->plan);
    _exit(result < 0 && message_answer(STDIN_FILENO, result, NULL, NULL, 0) < 0);
}

static int add_limit(struct plan *plan, const json_t *limit)
{
    const struct rule *rule = policy_rule(plan->policy, json_count(limit, "rule"));
    struct rule_status status = {.key = "files", .status = STATUS_PARTIAL};

    if (rule)
        status.origin = rule->origin;
    NEED(status.limit = arena_strdup(plan->arena, json_member(limit, "limit") ?: ""));
    return VEC_PUSH(plan->arena, &plan->statuses, status);
}

int resolver_collect(const struct resolver_process *resolver, struct container_plan *planned)
{
    SCOPED_MESSAGE answer = {0};
    int result = message_receive(resolver->link, MESSAGE_BYTES_MAX, &answer);

    if (result == -EPIPE)
        return fail(EPIPE, "the resolver ended, as it does after %d s of work", PROCESSOR_SECONDS);
    TRY(result);
    /* If the resolver failed with EAGAIN, that must not be taken for "no answer yet". */
    if (message_failure(answer.json) < 0 || answer.fd_count != 1)
        return -EIO;
    JSON_EACH (limit, json_object_get(answer.json, "limits"))
        TRY(add_limit(&planned->plan, limit));
    return table_unpack(planned->plan.arena, answer.fds[0], &planned->plan.table);
}

bool resolver_is_runnable(const struct resolver_process *resolver)
{
    SCOPED_ARENA arena = {0};
    const char *path = arena_printf(&arena, "/proc/%d/status", resolver->pid), *state;

    return path && process_field(&arena, AT_FDCWD, path, "State:\t", &state) == 0 && *state == 'R';
}

void resolver_stop(struct resolver_process *resolver)
{
    fd_close(&resolver->link);
    if (resolver->pidfd < 0)
        return;
    pidfd_send_signal(resolver->pidfd, SIGKILL, NULL, 0);
    poll(&(struct pollfd){.fd = resolver->pidfd, .events = POLLIN}, 1, REAP_MILLISECONDS);
    waitid(P_PIDFD, resolver->pidfd, &(siginfo_t){0}, WEXITED | WNOHANG);
    fd_close(&resolver->pidfd);
}
