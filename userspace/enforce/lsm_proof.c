#include "enforce/lsm_proof.h"

#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "enforce/bind.h"
#include "enforce/cgroup.h"
#include "enforce/spawn.h"
#include "policy/compile/compile.h"

/* Whether a process in the cgroup is refused the root folder. */
static int try_denial(int cgroup, bool *denied)
{
    SCOPED_FD pidfd = -1;
    int status;
    pid_t pid = spawn(0, cgroup, &pidfd);

    if (pid == 0)
        _exit(open("/", O_RDONLY | O_CLOEXEC) < 0 && errno == EACCES);
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot start a process to test the LSM programs");
    *denied = WIFEXITED(status) && WEXITSTATUS(status) == 1;
    return 0;
}

static int prove_in(struct arena *arena, const struct programs *programs, int cgroup)
{
    bool unbound = true, bound = false;
    struct bly_table nothing_allowed;
    struct binding binding;

    TRY(compile(arena, &(path_rules){0}, NULL, &nothing_allowed));
    TRY(try_denial(cgroup, &unbound));
    TRY(binding_prepare(programs, cgroup, &nothing_allowed, BLY_BIND_FILES, &binding));
    int result = binding_arm(&binding);
    if (result == 0)
        result = try_denial(cgroup, &bound);
    TRY(binding_release(&binding));
    TRY(result);
    if (unbound || !bound)
        return fail(ENOTSUP, "the programs load but never run; add bpf to the kernel's lsm= boot "
                             "option");
    return 0;
}

int lsm_prove(const char *folder, const struct hierarchy *hierarchy)
{
    struct hierarchy unified_only = {.unified = hierarchy->unified};
    SCOPED(programs_close) struct programs programs;
    const struct limits none = {0};
    SCOPED_ARENA arena = {0};
    struct cgroup cgroup;

    programs_init(&programs);
    TRY(programs_open(folder, &programs));
    TRY(cgroup_name(&arena, &unified_only, "probe", &none, &cgroup));
    int result = cgroup_create(&cgroup, &none);
    if (result == 0)
        result = prove_in(&arena, &programs, cgroup.fds[CGROUP_UNIFIED]);
    cgroup_close(&cgroup);
    TRY(cgroup_remove(cgroup.paths[CGROUP_UNIFIED]));
    return result;
}
