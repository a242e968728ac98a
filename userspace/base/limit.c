#include "base/limit.h"

#include <sys/resource.h>

#include "base/error.h"

static struct rlimit original;

void descriptor_limit_raise(void)
{
    if (getrlimit(RLIMIT_NOFILE, &original) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){original.rlim_max, original.rlim_max});
}

int descriptor_limit_restore(void)
{
    if (original.rlim_max && setrlimit(RLIMIT_NOFILE, &original) < 0)
        return fail_errno("cannot put back the limit on descriptors");
    return 0;
}
