#include "sandbox/tool.h"

#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"

#define LOG_SHOWN 600

static bool is_within_any(const char *path, const strings *folders)
{
    VEC_EACH (folder, folders)
        if (path_within(path, *folder))
            return true;
    return false;
}

static bool is_trusted(const struct location *location, const strings *writable)
{
    VEC_EACH (link, &location->links)
        if (is_within_any(link->path, writable))
            return false;
    return !is_within_any(location->path, writable);
}

int tool_find(struct arena *arena, const char *name, const strings *writable, const char **out)
{
    char *cursor = arena_printf(arena, "%s:" SYSTEM_PATH, writable ? getenv("PATH") ?: "" : "");

    NEED(cursor);
    for (const char *folder, *path; (folder = strsep(&cursor, ":"));) {
        struct location location;

        NEED(path = path_join(arena, folder, name));
        if (*folder == '/' && locate(arena, path, NULL, &location) == 0 && S_ISREG(location.type) &&
            access(location.path, X_OK) == 0 && (!writable || is_trusted(&location, writable))) {
            *out = location.path;
            return 0;
        }
    }
    return fail(ENOENT, "%s is not installed; get it from the package %s", name, name);
}

static int add_system_path(struct arena *arena, const char *path, mounts *list)
{
    struct location location;

    TRY(locate(arena, path, NULL, &location));
    if (!location.type)
        return 0;
    if (location.links.count && is_system_path(location.path) && path_within(location.path, "/usr"))
        return VEC_PUSH(arena, list,
                        (struct mount){.kind = MOUNT_LINK, .path = path, .content = location.path});
    return VEC_PUSH(arena, list,
                    (struct mount){.kind = MOUNT_HOST,
                                   .path = path,
                                   .source = location.path,
                                   .type = location.type,
                                   .load = true});
}

int tool_mounts(struct arena *arena, const char *program, const char *inside, mounts *list)
{
    static const char *const paths[] = {
        "/usr",      "/bin",      "/lib",        "/lib64", "/etc/ld.so.cache",
        "/dev/null", "/dev/zero", "/dev/urandom"};

    ARRAY_EACH (path, paths)
        TRY(add_system_path(arena, *path, list));
    return VEC_PUSH(
        arena, list,
        (struct mount){
            .kind = MOUNT_HOST, .path = inside, .source = program, .type = S_IFREG, .load = true});
}

int tool_explain(const char *name, int status, int log)
{
    char text[LOG_SHOWN + 1], how[48];
    ssize_t length = pread(log, text, LOG_SHOWN, 0);

    while (length > 0 && text[length - 1] == '\n')
        length--;
    text[MAX(length, 0)] = '\0';
    for (char *at = text; (at = strchr(at, '\n'));)
        *at = ' ';
    if (WIFSIGNALED(status))
        snprintf(how, sizeof(how), "was killed by signal %d", WTERMSIG(status));
    else
        snprintf(how, sizeof(how), "ended with status %d", WEXITSTATUS(status));
    return fail(EIO, "%s %s%s%s", name, how, *text ? ": " : "", text);
}
