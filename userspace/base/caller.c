#include "base/caller.h"

#include <pwd.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/shortage.h"
#include "base/text.h"

/* Root of a user namespace has no ids to give away, so it runs sandboxes as any user does. */
static int find_privilege(bool *privileged)
{
    unsigned long numbers[3];
    char map[256], *cursor = map;

    *privileged = geteuid() == 0;
    if (!*privileged || file_read(AT_FDCWD, "/proc/self/uid_map", map, sizeof(map)) < 0)
        return 0;
    ARRAY_EACH (number, numbers)
        *number = strtoul(cursor, &cursor, 10);
    *privileged = numbers[2] == UINT32_MAX;
    if (!*privileged && numbers[1] == 0)
        return fail(EPERM, "this user namespace maps root to root and has no other user, so the "
                           "command would be root; run bailey outside it");
    return 0;
}

static int read_id(const char *variable, unsigned *id)
{
    const char *text = getenv(variable);
    char *end;

    if (!text)
        return fail(EINVAL, "SUDO_UID is set but %s is not", variable);
    unsigned long value = strtoul(text, &end, 10);
    if (end == text || *end || value >= UINT32_MAX)
        return fail(EINVAL, "%s is '%s', which is not an id", variable, text);
    *id = value;
    return 0;
}

static const char *find_name(const struct caller *caller, bool sudo)
{
    const char *name = getenv(sudo ? "SUDO_USER" : "USER");

    if (caller->uid == 0 || !name || !*name || strpbrk(name, ":\n") || text_is(name, "root"))
        return "sandbox";
    return name;
}

static const char *find_home(struct arena *arena, const struct caller *caller, bool sudo)
{
    const char *home = sudo ? NULL : getenv("HOME");

    if (home && *home == '/')
        return home;
    errno = 0;
    const struct passwd *entry = getpwuid(caller->uid);
    looked_at("the list of users", entry ? 0 : -1);
    return entry && *entry->pw_dir == '/' ? arena_strdup(arena, entry->pw_dir) : "/home/sandbox";
}

static int identify(struct arena *arena, struct caller *out)
{
    struct caller caller = {.uid = geteuid(), .gid = getegid()};
    SCOPED_FREE char *cwd = getcwd(NULL, 0);

    if (!cwd)
        return fail_errno("cannot tell the current folder");
    TRY(find_privilege(&caller.privileged));
    if (caller.privileged && getenv("SUDO_UID")) {
        TRY(read_id("SUDO_UID", &caller.uid));
        TRY(read_id("SUDO_GID", &caller.gid));
    }
    bool sudo = caller.privileged && caller.uid != 0;
    caller.name = find_name(&caller, sudo);
    NEED(caller.home = find_home(arena, &caller, sudo));
    NEED(caller.cwd = arena_strdup(arena, cwd));
    *out = caller;
    return 0;
}

int caller_identify(struct arena *arena, struct caller *out)
{
    return UNLESS_SHORT(identify(arena, out));
}

struct file_access file_access_as(uid_t uid, gid_t gid)
{
    struct file_access previous = {.gid = setfsgid(gid)};

    previous.uid = setfsuid(uid);
    /* Neither call reports a failure, and going on would be to act with root's rights. */
    if (geteuid() == 0 && ((uid_t)setfsuid(-1) != uid || (gid_t)setfsgid(-1) != gid)) {
        say("cannot take on the file access of user %u", uid);
        _exit(125);
    }
    return previous;
}

void file_access_restore(const struct file_access *previous)
{
    int saved = errno;

    file_access_as(previous->uid, previous->gid);
    errno = saved;
}
