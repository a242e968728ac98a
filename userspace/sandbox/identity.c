#include "sandbox/identity.h"

#include <stdio.h>
#include <sys/random.h>

#include "enforce/subordinate.h"

int identity_new_id(char id[SANDBOX_ID_SIZE])
{
    unsigned long long random;

    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        return fail_errno("cannot get random bytes");
    snprintf(id, SANDBOX_ID_SIZE, "%012llx", random >> 16);
    return 0;
}

uid_t identity_of_sandbox(const char *id)
{
    return SANDBOX_UID_FIRST + strtoull(id, NULL, 16) % SANDBOX_UID_COUNT;
}

struct identity identity_choose(const struct caller *caller, const char *id)
{
    uid_t unused = identity_of_sandbox(id);

    if (caller_is_root(caller))
        return (struct identity){unused, unused};
    return (struct identity){caller->uid,
                             caller->privileged && !caller->gid ? unused : caller->gid};
}

int identity_choose_others(const struct caller *caller, struct identity own,
                           struct subordinate_ids *out)
{
    *out = subordinate_ids_of_sandbox(own);
    return caller_is_root(caller) ? 0 : subordinate_ids_find(caller, out);
}
