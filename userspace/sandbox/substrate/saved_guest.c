#include "sandbox/substrate/saved_guest.h"

#include <inttypes.h>
#include <sha2.h>
#include <sys/file.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/tool.h"
#include "image/layer_store.h"
#include "ipc/helper.h"
#include "sandbox/substrate/guest_kernel.h"
#include "vm/terms.h"

#ifdef __x86_64__
#define HAS_MICROVM true
#else
#define HAS_MICROVM false
#endif

#define GUESTS "guests"
#define GUESTS_KEPT 8
#define BOOT_PREFIX 8 /* characters of the host's boot id, with which each name starts */
#define SAVE_SECONDS 240

struct guest_recipe {
    const struct plan *plan;
    const struct caller *keeper;
    const char *const *machine;
    int kvm;
    struct guest_kernel kernel;
    const char *program, *name;
};

int machine_words(const struct plan *plan, int kvm, const char *out[MACHINE_WORDS])
{
    if (!HAS_MICROVM)
        return fail(ENOTSUP, "a microVM needs an x86-64 host; use the substrate gvisor");
    if (tool_find(plan->arena, QEMU_PROGRAM, NULL, &out[0]) < 0 || !path_within(out[0], "/usr"))
        return fail(ENOENT, QEMU_PROGRAM
                    " is not installed below /usr; get it from the package " QEMU_PACKAGE);
    NEED((out[1] = arena_printf(plan->arena, "%" PRIu64, plan->machine.memory >> 20)) &&
         (out[2] = arena_printf(plan->arena, "%u", plan->machine.cpus)) &&
         (out[3] = arena_printf(plan->arena, "%d", kvm)));
    return 0;
}

/*
 * A guest is good for one boot of the host. Its processor and its clock may differ after that, and
 * a crash may have cut the file short.
 */
static int choose_name(struct guest_recipe *recipe)
{
    const struct plan *plan = recipe->plan;
    const char *modules = path_join(plan->arena, recipe->kernel.modules ?: "/", "modules.dep");
    const char *const parts[] = {recipe->machine[0], recipe->program, recipe->kernel.image,
                                 recipe->kernel.modules ? modules : recipe->program};
    char boot[64], digest[SHA256_DIGEST_STRING_LENGTH];
    uint64_t versions[COUNT(parts)][4];

    NEED(modules);
    TRY(file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof(boot)));
    for (size_t i = 0; i < COUNT(parts); i++) {
        struct stat status;

        if (stat(parts[i], &status) < 0)
            return fail_errno("cannot look at %s", parts[i]);
        memcpy(
            versions[i],
            (uint64_t[]){status.st_dev, status.st_ino, status.st_size, nanoseconds(status.st_ctim)},
            sizeof(versions[i]));
    }
    NEED(recipe->name = arena_printf(plan->arena, "%.*s-%.16s-%sM-%s-%s", BOOT_PREFIX, boot,
                                     SHA256Data((uint8_t *)versions, sizeof(versions), digest),
                                     recipe->machine[1], recipe->machine[2],
                                     recipe->kvm < 0 ? "emulated" : "kvm"));
    return 0;
}

/* Removes those of earlier boots, and the least recently used. A sandbox that has one keeps it. */
static void make_room(int folder, const char *name)
{
    for (size_t count = GUESTS_KEPT; count >= GUESTS_KEPT;) {
        SCOPED_DIR *dir = dir_open(folder, ".");
        uint64_t oldest_time = UINT64_MAX;
        char oldest[NAME_MAX + 1] = "";
        struct stat status;

        count = 0;
        for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
            if (strncmp(entry->d_name, name, BOOT_PREFIX) != 0) {
                unlinkat(folder, entry->d_name, 0);
            } else if (fstatat(folder, entry->d_name, &status, 0) == 0 && ++count &&
                       nanoseconds(status.st_mtim) < oldest_time) {
                oldest_time = nanoseconds(status.st_mtim);
                snprintf(oldest, sizeof(oldest), "%s", entry->d_name);
            }
        }
        if (count >= GUESTS_KEPT && unlinkat(folder, oldest, 0) < 0)
            return;
    }
}

static int boot(const struct guest_recipe *recipe, int saved)
{
    const struct plan *plan = recipe->plan;
    const char *const *machine = recipe->machine;
    const char *number = arena_printf(plan->arena, "%d", saved);
    const struct mount needed[] = {
        {MOUNT_PROC, "/proc", .type = S_IFDIR},
        {MOUNT_HOST, VM_KERNEL, recipe->kernel.image, .type = S_IFREG},
        {MOUNT_HOST, VM_MODULES, recipe->kernel.modules, .type = S_IFDIR}};
    struct tool tool = {.arena = plan->arena,
                        .caller = recipe->keeper,
                        .program = recipe->program,
                        .command = (const char *[]){GUEST_PROGRAM, "save", machine[0], machine[1],
                                                    machine[2], machine[3], number, NULL},
                        .passed = {saved, recipe->kvm},
                        .seconds = SAVE_SECONDS};
    SCOPED_FD log = -1;

    NEED(number);
    ARRAY_EACH (mount, needed)
        if (mount->kind != MOUNT_HOST || mount->source)
            TRY(VEC_PUSH(plan->arena, &tool.mounts, *mount));
    int status = tool_run(&tool, &log);
    return status <= 0 ? status : tool_explain(GUEST_PROGRAM, status, log);
}

/* The file has no name until it is whole, so nothing is left of one that is never finished. */
static int save(const struct guest_recipe *recipe, int folder)
{
    char path[32];

    if (TEMP_FAILURE_RETRY(flock(folder, LOCK_EX)) < 0)
        return fail_errno("cannot lock its folder");
    if (entry_exists(folder, recipe->name))
        return 0;
    if (isatty(STDERR_FILENO))
        say("booting a guest of this size, which later sandboxes will start from");
    make_room(folder, recipe->name);
    SCOPED_FD saved = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (saved < 0 || fchmod(saved, 0600) < 0)
        return fail_errno("cannot make its file");
    TRY(boot(recipe, saved));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", saved);
    if (fchmod(saved, 0444) < 0 ||
        linkat(AT_FDCWD, path, folder, recipe->name, AT_SYMLINK_FOLLOW) < 0)
        return fail_errno("cannot name its file");
    return 0;
}

int saved_guest_find(const struct plan *plan, const char *const machine[MACHINE_WORDS], int kvm,
                     const char **out)
{
    /* Under sudo too they are root's, who can read any kernel. */
    const struct caller *keeper =
        plan->caller->privileged ? &(struct caller){.privileged = true} : plan->caller;
    struct guest_recipe recipe = {.plan = plan, .keeper = keeper, .machine = machine, .kvm = kvm};
    SCOPED(layer_store_close) struct layer_store cache = {0};

    TRY(guest_kernel_find(plan, &recipe.kernel));
    TRY(helper_locate(GUEST_PROGRAM, plan->arena, &recipe.program));
    TRY(choose_name(&recipe));
    TRY(layer_store_open(plan->arena, keeper, image_cache_path(plan->arena, keeper), true, &cache));
    NEED(*out = arena_printf(plan->arena, "%s/" GUESTS "/%s", cache.path, recipe.name));
    if (mkdirat(cache.fd, GUESTS, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make %s/" GUESTS, cache.path);
    SCOPED_FD folder = open_exact(cache.fd, GUESTS, O_RDONLY | O_DIRECTORY);
    TRY(folder);
    if (utimensat(folder, recipe.name, NULL, AT_SYMLINK_NOFOLLOW) == 0)
        return 0;
    int result = save(&recipe, folder);
    return result < 0 ? fail_within(result, "cannot save a guest of %s in %s/" GUESTS,
                                    recipe.kernel.image, cache.path)
                      : 0;
}
