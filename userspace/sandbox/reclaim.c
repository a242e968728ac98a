#include "sandbox/reclaim.h"

#include <sys/stat.h>

#include "enforce/leftovers.h"
#include "image/owner.h"

struct reclaim {
    const strings *folders;
    struct reowning ids;
};

static int reown_as_owner(void *context, struct message *answer)
{
    const struct reclaim *reclaim = context;

    (void)answer;
    VEC_EACH (folder, reclaim->folders) {
        int result = leftover_reown(*folder, &reclaim->ids);

        if (result < 0)
            return fail_within(result, "%s", *folder);
    }
    return 0;
}

static int reown(struct id_map map, const strings *folders, bool refuses)
{
    const struct caller caller = {.privileged = geteuid() == 0};
    struct reclaim reclaim = {
        folders, {STORE_UID, 0, {STORE_UID + 1, STORE_UID + 1, map.others.count}, refuses}};
    SCOPED_OWNER owner = {0};

    /* Other people's files are shown as 65534's, so that must be none of these ids. */
    map.inside = (struct identity){STORE_UID, STORE_UID};
    return owner_open(&caller, map, &owner) ?: owner_call(&owner, reown_as_owner, &reclaim, NULL);
}

int reclaim_prepare(struct sandbox *sandbox)
{
    const struct plan *plan = sandbox->plan;
    const struct id_map map = {.host = sandbox->identity, .others = sandbox->others};
    strings folders = {0};

    if (caller_is_root(plan->caller) || !map.others.count)
        return 0;
    if (sandbox->layers_of_review)
        TRY(VEC_PUSH(plan->arena, &folders, sandbox->layers_of_review));
    VEC_EACH (mount, &plan->mounts) {
        const char *path = mount->source ?: mount->path;

        if ((mount->kind == MOUNT_HOST || (mount->kind == MOUNT_SCRATCH && mount->source)) &&
            mount->write && !S_ISCHR(mount->type) && !path_within_any(path, &folders))
            TRY(VEC_PUSH(plan->arena, &folders, path));
    }
    if (folders.count)
        TRY(reown(map, &folders, true));
    VEC_EACH (folder, &folders) {
        const char *entry =
            arena_printf(plan->arena, "/%u:%u:%u:%u:%u%s", map.host.uid, map.host.gid,
                         map.others.uid, map.others.gid, map.others.count, *folder);

        NEED(entry);
        TRY(record_add(&sandbox->record, ENTRY_RECLAIM, entry));
    }
    return 0;
}

int reclaim_undo(const char *entry)
{
    struct id_map map = {0};
    unsigned *const numbers[] = {&map.host.uid, &map.host.gid, &map.others.uid, &map.others.gid,
                                 &map.others.count};
    char *rest = (char *)entry;

    for (size_t i = 0; i < sizeof(numbers) / sizeof(void *) && *rest; i++)
        *numbers[i] = strtoul(rest + 1, &rest, 10);
    if (*rest != '/' || !map.others.count)
        return fail(EBADMSG, "the sandbox's record is damaged");
    return reown(map, &(strings){(const char **)&rest, 1, 1}, false);
}
