#include "sandbox/substrate/guest_kernel.h"

#include <glob.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

#define REMEDY "install the package linux-image-amd64, or name a kernel with BAILEY_KERNEL"

/* Distributions keep it in /boot, or beside its modules. */
static int find_newest(struct arena *arena, const char **out)
{
    static const char *const patterns[] = {"/lib/modules/*/vmlinuz", "/boot/vmlinuz-[0-9]*"};

    ARRAY_EACH (pattern, patterns) {
        SCOPED(globfree) glob_t found = {0};
        const char *newest = NULL;

        glob(*pattern, GLOB_NOSORT, NULL, &found);
        for (size_t i = 0; i < found.gl_pathc; i++)
            if (!newest || strverscmp(found.gl_pathv[i], newest) > 0)
                newest = found.gl_pathv[i];
        if (newest) {
            NEED(*out = arena_strdup(arena, newest));
            return 0;
        }
    }
    return fail(ENOENT, "there is no kernel in /boot; " REMEDY);
}

/* A task that could write either would choose the kernel of later tasks. */
static int locate_trusted(const struct plan *plan, const char *path, struct location *out)
{
    NEED(path);
    TRY(resolve_own_path(plan->arena, &plan->resolved, plan->caller, path, out));
    if (out->type && resolved_is_writable(&plan->resolved, out->path))
        return fail(EPERM, "the guest's kernel must not lie in a writable grant, as %s does",
                    out->path);
    return 0;
}

static int find_modules(const struct plan *plan, struct guest_kernel *kernel)
{
    const char *folder = path_parent(plan->arena, kernel->image);
    const char *release = strchr(path_name(kernel->image), '-') ?: "-";
    struct location location;

    NEED(folder);
    const char *const places[] = {
        folder, arena_printf(plan->arena, "%s/../lib/modules/%s", folder, release + 1),
        arena_printf(plan->arena, "%s/../usr/lib/modules/%s", folder, release + 1)};
    ARRAY_EACH (place, places) {
        NEED(*place);
        if (!type_at(*place, "modules.builtin") && !type_at(*place, "modules.dep"))
            continue;
        TRY(locate_trusted(plan, *place, &location));
        kernel->modules = location.path;
        return type_at(*place, "modules.dep")
                   ? 0
                   : fail(ENOENT, "%s has no modules.dep; make it with depmod", location.path);
    }
    return 0;
}

int guest_kernel_find(const struct plan *plan, struct guest_kernel *out)
{
    const char *path = getenv("BAILEY_KERNEL");
    struct location image;

    if (!path || !*path)
        TRY(find_newest(plan->arena, &path));
    TRY(locate_trusted(plan, path, &image));
    if (!S_ISREG(image.type))
        return fail(ENOENT, "there is no kernel at %s; " REMEDY, path);
    SCOPED_FD readable = open(image.path, O_RDONLY | O_CLOEXEC);
    if (readable < 0)
        return fail(EACCES,
                    "you cannot read the kernel %s; run bailey with sudo, or name a copy with "
                    "BAILEY_KERNEL",
                    image.path);
    *out = (struct guest_kernel){.image = image.path};
    return find_modules(plan, out);
}
