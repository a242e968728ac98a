#include "sandbox/memory.h"

#include <sys/param.h>

/* If a command fills one reserve and is killed, the next one still has room to remove its files. */
#define RESERVES_FOR_COMMANDS 2

static int set_limit(struct sandbox *sandbox, enum memory_use use, bool idle, uint64_t data)
{
    uint64_t files = data + MAX(cgroup_kernel_memory(&sandbox->cgroup), 0);
    uint64_t own = sandbox->plan->limits.memory, reserve = sandbox->plan->traits->memory_reserve;
    uint64_t usual = own + MIN(sandbox->input_bytes, files), current = sandbox->memory_limit ?: own;
    uint64_t most = usual + reserve * (RESERVES_FOR_COMMANDS + (use == MEMORY_FOR_FILES));
    uint64_t wanted = files > usual - own / 2 ? MIN(MAX(usual, files + reserve), most) : usual;

    /* Some of the kernel's memory is only a cache, so it is no reason to refuse. */
    if (use == MEMORY_FOR_COMMAND && idle && data + reserve / 2 > most)
        return fail(ENOSPC, "files fill the sandbox's memory, so no command can start; remove some "
                            "with bailey file remove");
    if (wanted == current || (wanted < current && !idle))
        return 0;
    int result = cgroup_limit(&sandbox->cgroup, &(struct limits){.memory = wanted}, 0);
    if (result == 0)
        sandbox->memory_limit = wanted;
    return result == -EBUSY ? 0 : result;
}

/* Gives -1 if they do not count. */
static int64_t files_size(const struct sandbox *sandbox)
{
    return sandbox->plan->traits->memory_reserve ? cgroup_shared_memory(&sandbox->cgroup) : -1;
}

int memory_make_room(struct sandbox *sandbox, enum memory_use use, bool idle)
{
    /* A new sandbox has no files, so its first command is spared reading the cgroup's counters. */
    int64_t files = sandbox->has_been_used ? files_size(sandbox) : -1;

    sandbox->has_been_used = true;
    if (files < 0)
        return 0;
    if (idle)
        sandbox->input_bytes = MIN(sandbox->input_bytes, (uint64_t)files);
    return set_limit(sandbox, use, idle, files);
}

int memory_note_input(struct sandbox *sandbox, uint32_t size)
{
    int64_t files = files_size(sandbox);

    sandbox->input_bytes = MIN(sandbox->input_bytes + size, sandbox->plan->limits.disk);
    return files < 0 ? 0 : set_limit(sandbox, MEMORY_FOR_COMMAND, false, files + size);
}
