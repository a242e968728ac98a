#include "sandbox/transfer.h"

#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/locate.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"

#define DEPTH_MAX 256

struct copier {
    struct sandbox *sandbox;
    bool inward;
    struct identity reader, writer;
    uint64_t budget; /* hard links would let a small workspace fill the host's disk */
    char draft[32];
};

/* A name in an open folder, and its full path. */
struct spot {
    int folder;
    const char *name, *path;
};

/* The written rule that forbids this, or 0. */
static uint16_t restriction(const struct plan *plan, const char *path, enum bly_effect wanted)
{
    struct bly_verdict verdict = decide_path(&plan->table, path, wanted);

    return !verdict.allowed && policy_rule(plan->policy, verdict.rule) ? verdict.rule : 0;
}

static void report_skipped(const struct copier *copier, const char *path, const char *rule)
{
    event_emit(copier->sandbox->sink, &(struct audit_event){.kind = EVENT_FILE,
                                                            .verdict = VERDICT_DENY,
                                                            .operation = "copy",
                                                            .target = path,
                                                            .rule = rule});
}

/* Returns 1 if the entry may be copied. */
static int check(const struct copier *copier, struct spot from, struct spot to)
{
    const struct plan *plan = copier->sandbox->plan;
    uint16_t rule = restriction(plan, from.path, BLY_READ);

    if (!rule)
        rule = restriction(plan, to.path, copier->inward ? BLY_READ : BLY_WRITE);
    if (rule) {
        report_skipped(copier, from.path, explain_rule(plan->policy, rule));
        return 0;
    }
    if (!copier->inward && text_is(to.name, ".git") && entry_exists(to.folder, ".git")) {
        report_skipped(copier, from.path, "baseline:git");
        return 0;
    }
    rule = copier->inward && !plan->host->bpf_lsm ? restriction(plan, to.path, BLY_WRITE) : 0;
    if (rule)
        return fail(ENOTSUP, "%s: without BPF-LSM it cannot protect a copy; grant %s with --read",
                    explain_rule(plan->policy, rule), from.path);
    return 1;
}

static int open_source(const struct copier *copier, struct spot from, const struct stat *status)
{
    ACCESS_FILES_AS(copier->reader.uid, copier->reader.gid);
    /* The task may have taken its own rights away. It has ended, so the name cannot change. */
    if (!copier->inward && (status->st_mode & 0500) != 0500 &&
        fchmodat(from.folder, from.name, status->st_mode | 0500, 0) < 0)
        return -1;
    return open_exact(from.folder, from.name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
}

/* Holes stay holes: a file can be far larger than the workspace that holds it. */
static int copy_data(struct copier *copier, int from, int to, off_t size)
{
    for (off_t at = 0; at < size && (at = lseek(from, at, SEEK_DATA)) >= 0;) {
        off_t hole = lseek(from, at, SEEK_HOLE);

        if (hole < 0 || lseek(to, at, SEEK_SET) < 0)
            return fail_errno("cannot seek");
        if ((uint64_t)(hole - at) > copier->budget)
            return fail(ENOSPC, "the files are larger than limits.disk");
        copier->budget -= hole - at;
        for (ssize_t sent; at < hole;)
            if ((sent = sendfile(to, from, &at, hole - at)) <= 0)
                return sent ? fail_errno("cannot write") : fail(EIO, "it shrank meanwhile");
        errno = ENXIO;
    }
    if (size > 0 && errno != ENXIO)
        return fail_errno("cannot read");
    return ftruncate(to, size) < 0 ? fail_errno("cannot write") : 0;
}

/* The copy is renamed into place, so it follows no link there and spoils nothing if it fails. */
static int copy_file(struct copier *copier, int source, const struct stat *status, struct spot to)
{
    ACCESS_FILES_AS(copier->writer.uid, copier->writer.gid);
    SCOPED_FD fd = openat(to.folder, copier->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                          (status->st_mode & 0777) | 0600);

    if (fd < 0)
        return fail_errno("cannot write");
    int result = copy_data(copier, source, fd, status->st_size);
    if (result == 0 && (futimens(fd, (struct timespec[]){status->st_atim, status->st_mtim}) < 0 ||
                        renameat(to.folder, copier->draft, to.folder, to.name) < 0))
        result = fail_errno("cannot write");
    if (result < 0)
        unlinkat(to.folder, copier->draft, 0);
    return result;
}

static int copy_link(const struct copier *copier, struct spot from, struct spot to)
{
    char target[PATH_MAX] = "";
    ssize_t length = readlinkat(from.folder, from.name, target, sizeof(target) - 1);

    ACCESS_FILES_AS(copier->writer.uid, copier->writer.gid);
    if (length < 0 || symlinkat(target, to.folder, to.name) < 0)
        return fail_errno("cannot copy the symlink %s", from.path);
    return 0;
}

static int make_folder(struct identity writer, struct spot to)
{
    ACCESS_FILES_AS(writer.uid, writer.gid);
    if (mkdirat(to.folder, to.name, 0777) < 0 && errno != EEXIST)
        return fail_errno("cannot make the folder %s", to.path);
    int fd = open_exact(to.folder, to.name, O_PATH | O_DIRECTORY);
    return fd < 0 ? fail_errno("cannot use %s as a folder", to.path) : fd;
}

static int copy_entry(struct copier *copier, struct spot from, struct spot to, unsigned depth);

/* Goes on after a failure, so that one bad entry does not cost the others. */
static int copy_entries(struct copier *copier, int source, const char *source_path, int target,
                        const char *target_path, unsigned depth)
{
    SCOPED_DIR *dir = dir_open(source, ".");
    int result = 0;

    if (!dir)
        return fail_errno("cannot list %s", source_path);
    if (depth == DEPTH_MAX)
        return fail(ELOOP, "%s is more than %d folders deep", source_path, DEPTH_MAX);
    for (const struct dirent *entry; (entry = dir_next(dir));) {
        SCOPED_ARENA arena = {0};
        struct spot from = {source, entry->d_name, path_join(&arena, source_path, entry->d_name)};
        struct spot to = {target, entry->d_name, path_join(&arena, target_path, entry->d_name)};

        NEED(from.path && to.path);
        int copied = copy_entry(copier, from, to, depth + 1);
        if (copied < 0 && (copier->inward || copied == -ENOSPC))
            return copied;
        result = copied < 0 ? copied : result;
    }
    return errno ? fail_errno("cannot list %s", source_path) : result;
}

/* A folder that is there only so that programs may run in it, and that the task did not use. */
static bool is_unused_mount(const struct copier *copier, int source, const char *path)
{
    VEC_EACH (mount, &copier->sandbox->plan->mounts) {
        if (mount->kind != MOUNT_SUBDIR || !text_is(mount->path, path))
            continue;
        SCOPED_DIR *dir = dir_open(source, ".");
        return dir && !dir_next(dir) && errno == 0;
    }
    return false;
}

static int copy_entry(struct copier *copier, struct spot from, struct spot to, unsigned depth)
{
    struct stat status;

    if (fstatat(from.folder, from.name, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return fail_errno("cannot look at %s", from.path);
    bool link = S_ISLNK(status.st_mode) && copier->inward;
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && !link)
        return 0;
    int allowed = check(copier, from, to);
    if (allowed <= 0)
        return allowed;
    if (link)
        return copy_link(copier, from, to);

    SCOPED_FD source = open_source(copier, from, &status);
    mode_t type = status.st_mode & S_IFMT;
    if (source < 0 || fstat(source, &status) < 0)
        return fail_errno("cannot read %s", from.path);
    if ((status.st_mode & S_IFMT) != type)
        return fail(ESTALE, "%s was replaced while it was being copied", from.path);
    if (S_ISREG(status.st_mode)) {
        int result = copy_file(copier, source, &status, to);

        return result < 0 ? fail_within(result, "cannot copy %s", from.path) : 0;
    }
    if (!copier->inward && is_unused_mount(copier, source, from.path))
        return 0;
    SCOPED_FD target = make_folder(copier->writer, to);
    TRY(target);
    return copy_entries(copier, source, from.path, target, to.path, depth);
}

static int begin(struct sandbox *sandbox, bool inward, struct copier *out)
{
    const struct plan *plan = sandbox->plan;
    struct identity owner = {plan->caller->uid, plan->caller->gid};

    if (resolved_shows(&plan->resolved, WORKSPACE) || sandbox->init.workspace < 0)
        return fail(EINVAL, "--in and --out need the sandbox's own " WORKSPACE
                            ", which the policy replaces or denies");
    *out = (struct copier){.sandbox = sandbox,
                           .inward = inward,
                           .reader = inward ? owner : sandbox->identity,
                           .writer = inward ? sandbox->identity : owner,
                           .budget = plan->limits.disk};
    snprintf(out->draft, sizeof(out->draft), ".bailey-%s", sandbox->id);
    return 0;
}

int transfer_in(struct sandbox *sandbox, const char *source)
{
    struct plan *plan = sandbox->plan;
    struct location location;
    struct copier copier;

    TRY(begin(sandbox, true, &copier));
    TRY(resolve_own_path(plan->arena, &plan->resolved, plan->caller, source, &location));
    struct spot from = {AT_FDCWD, location.path, location.path};
    struct spot to = {sandbox->init.workspace, ".", WORKSPACE};
    if (S_ISREG(location.type)) {
        to.name = path_name(source);
        NEED(to.path = path_join(plan->arena, WORKSPACE, to.name));
    } else if (!S_ISDIR(location.type)) {
        return fail(ENOENT, "--in %s: %s", source,
                    location.type ? "it is neither a regular file nor a folder"
                                  : "there is no such file or folder");
    }
    return copy_entry(&copier, from, to, 0);
}

int transfer_open_destination(const struct plan *plan, const char *path)
{
    const char *above = path_parent(plan->arena, path);

    NEED(above);
    if (resolved_shows(&plan->resolved, WORKSPACE))
        return fail(EINVAL,
                    "--out needs the sandbox's own " WORKSPACE ", which the policy replaces");
    SCOPED_FD parent = open_exact(AT_FDCWD, above, O_PATH | O_DIRECTORY);
    if (parent == -ENOENT)
        parent = transfer_open_destination(plan, above);
    TRY(parent);
    return make_folder((struct identity){plan->caller->uid, plan->caller->gid},
                       (struct spot){parent, text_is(path, "/") ? "." : path_name(path), path});
}

int transfer_out(struct sandbox *sandbox, int folder, const char *path)
{
    struct copier copier;

    TRY(begin(sandbox, false, &copier));
    fchmod(sandbox->init.workspace, 0755);
    return copy_entries(&copier, sandbox->init.workspace, WORKSPACE, folder, path, 0);
}
