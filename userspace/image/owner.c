#include "image/owner.h"

#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "enforce/subordinate.h"

int owner_of_store(const struct caller *caller, bool with_others, struct id_map *out)
{
    if (caller_is_root(caller)) {
        *out = (struct id_map){.host = {STORE_UID, STORE_UID},
                               .others = {STORE_UID + 1, STORE_UID + 1, ID_BLOCK - 1}};
        return 0;
    }
    *out = (struct id_map){.host = {caller->uid, caller->gid}};
    return with_others ? subordinate_ids_find(caller, &out->others) : 0;
}

int owner_open(const struct caller *caller, struct id_map map, struct layer_owner *out)
{
    *out = (struct layer_owner){caller, map, identity_open_namespace(caller, &map)};
    return out->userns < 0 ? out->userns : 0;
}

void owner_close(struct layer_owner *owner)
{
    if (owner->caller)
        fd_close(&owner->userns);
}

static int become(const struct layer_owner *owner, pid_t parent)
{
    struct identity id = owner->map.inside;

    if ((owner->caller->privileged && setgroups(0, NULL) < 0) ||
        setns(owner->userns, CLONE_NEWUSER) < 0 || setresgid(id.gid, id.gid, id.gid) < 0 ||
        setresuid(id.uid, id.uid, id.uid) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) < 0)
        return fail_errno("cannot become the owner of the layers");
    umask(022);
    return getppid() == parent ? 0 : fail(ESRCH, "bailey has ended");
}

int owner_call(const struct layer_owner *owner, owner_work *work, void *context,
               struct message *answer)
{
    SCOPED_MESSAGE own = {0};
    pid_t parent = getpid();
    int ends[2];

    TRY(message_pair(ends));
    SCOPED_FD ours = ends[0];
    SCOPED_FD theirs = ends[1];
    pid_t pid = fork();
    if (pid < 0)
        return fail_errno("cannot start a process");
    if (pid == 0) {
        int result = become(owner, parent) ?: work(context, &own);

        _exit(message_answer(theirs, result, TAKE(own.json), own.fds, own.fd_count) < 0);
    }
    fd_close(&theirs);
    answer = answer ?: &own;
    int result = message_await(ours, -1, answer);
    TEMP_FAILURE_RETRY(waitpid(pid, NULL, 0));
    if (result == -EPIPE)
        return fail(EIO, "the process that works on the layers ended unexpectedly");
    return result ?: message_failure(answer->json);
}
