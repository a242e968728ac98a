#include "sandbox/transfer.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/shortage.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"

struct transfer {
    const struct sandbox *sandbox;
    struct identity reader_as, writer_as;
    struct tree_reader reader;
    struct tree_writer writer;
    size_t skipped;   /* how much of the reader's paths is not the writer's */
    const char *name; /* or what the writer calls a single file */
    uint64_t budget;  /* hard links would let a small workspace fill the host's disk */
    int failure;      /* outward, one bad entry does not cost the others */
    const char *why;
    bool symlinks;
};

/* The written rule that forbids this, or 0. */
static uint16_t restriction(const struct plan *plan, const char *path, enum bly_effect wanted)
{
    struct bly_verdict verdict = decide_path(&plan->table, path, wanted);

    return !verdict.allowed && policy_rule(plan->policy, verdict.rule) ? verdict.rule : 0;
}

void sandbox_report_copy(const struct sandbox *sandbox, const char *path, const char *rule)
{
    event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_FILE,
                                                    .verdict = VERDICT_DENY,
                                                    .operation = "copy",
                                                    .target = path,
                                                    .rule = rule});
}

/* Returns 1 if the policy leaves the entry out. */
static int check(const struct transfer *transfer, const char *from, const char *to)
{
    const struct plan *plan = transfer->sandbox->plan;
    bool inward = !transfer->writer.to_host;
    uint16_t rule =
        restriction(plan, from, BLY_READ) ?: restriction(plan, to, inward ? BLY_READ : BLY_WRITE);

    if (rule) {
        sandbox_report_copy(transfer->sandbox, from, explain_rule(plan->policy, rule));
        return 1;
    }
    rule = inward && !plan_has_lsm(plan) ? restriction(plan, to, BLY_WRITE) : 0;
    if (rule)
        return fail(ENOTSUP, "%s: without BPF-LSM it cannot protect a copy; grant %s with --read",
                    explain_rule(plan->policy, rule), from);
    return 0;
}

/* A folder that is there only so that programs may run in it, and that the task did not use. */
static bool is_unused_mount(const struct sandbox *sandbox, const char *path)
{
    VEC_EACH (mount, &sandbox->plan->mounts) {
        if (mount->kind != MOUNT_SUBDIR || !text_is(mount->path, path))
            continue;
        return folder_is_empty(sandbox->init.workspace, path + strlen(WORKSPACE "/"));
    }
    return false;
}

static int copy_entry(struct transfer *transfer, const struct tree_entry *entry, int error)
{
    struct tree_entry copy = *entry;
    char to[2 * PATH_MAX];

    copy.path = transfer->name ?: entry->path + transfer->skipped;
    snprintf(to, sizeof(to), "%s%s", transfer->writer.prefix, copy.path);
    if (!error && !tree_carries(entry->mode, transfer->symlinks))
        return 1;
    int left_out = *copy.path || !transfer->writer.to_host ? check(transfer, entry->path, to) : 0;
    if (left_out || error || !*copy.path)
        return left_out ?: error;
    if (transfer->writer.to_host && is_unused_mount(transfer->sandbox, entry->path))
        return 1;
    ACCESS_FILES_AS(transfer->writer_as.uid, transfer->writer_as.gid);
    TRY(left_out = tree_write_entry(&transfer->writer, &copy));
    if (left_out)
        sandbox_report_copy(transfer->sandbox, entry->path, "baseline:git");
    return left_out;
}

static int on_entry(void *context, const struct tree_entry *entry, int error)
{
    struct transfer *transfer = context;
    int result = copy_entry(transfer, entry, error);

    if (result >= 0 || !transfer->writer.to_host || result == -ENOSPC)
        return result;
    transfer->failure = result;
    NEED(transfer->why = arena_strdup(transfer->sandbox->plan->arena, error_message()));
    return 1;
}

static int on_data(void *context, uint64_t offset, const char *data, size_t size)
{
    struct transfer *transfer = context;

    if (size > transfer->budget)
        return fail(ENOSPC, "cannot copy %s: the files are larger than limits.disk",
                    transfer->reader.path);
    transfer->budget -= size;
    ACCESS_FILES_AS(transfer->writer_as.uid, transfer->writer_as.gid);
    return tree_write_data(&transfer->writer, offset, data, size);
}

/* `writer` and `skipped` are set. The reader's top is `name` in `folder`, and is called `path`. */
static int copy(const struct sandbox *sandbox, struct transfer *transfer, int folder,
                const char *name, const char *path)
{
    struct identity owner = {sandbox->plan->caller->uid, sandbox->plan->caller->gid};
    bool outward = transfer->writer.to_host;

    if (resolved_shows(&sandbox->plan->resolved, WORKSPACE) || sandbox->init.workspace < 0)
        return fail(EINVAL, "--in and --out need the sandbox's own " WORKSPACE
                            ", which the policy replaces or denies");
    transfer->sandbox = sandbox;
    transfer->reader_as = outward ? sandbox->identity : owner;
    transfer->writer_as = outward ? owner : sandbox->identity;
    transfer->budget = sandbox->plan->limits.disk;
    transfer->reader = (struct tree_reader){on_entry,       on_data,        transfer,
                                            TREE_DEPTH_MAX, .sparse = true, .forces = outward};
    snprintf(transfer->reader.path, sizeof(transfer->reader.path), "%s", path);

    ACCESS_FILES_AS(transfer->reader_as.uid, transfer->reader_as.gid);
    int result = tree_read(&transfer->reader, folder, name);
    file_access_as(transfer->writer_as.uid, transfer->writer_as.gid);
    result = result ?: tree_write_end(&transfer->writer);
    tree_writer_close(&transfer->writer);
    return result == 0 && transfer->failure ? fail(-transfer->failure, "%s", transfer->why)
                                            : result;
}

int transfer_in(const struct sandbox *sandbox, const char *source)
{
    struct transfer transfer = {
        .writer = TREE_WRITER(.top = sandbox->init.workspace, .prefix = WORKSPACE),
        .symlinks = true};
    const struct plan *plan = sandbox->plan;
    struct location location;

    TRY(resolve_own_path(plan->arena, &plan->resolved, plan->caller, source, &location));
    if (!S_ISREG(location.type) && !S_ISDIR(location.type))
        return fail(ENOENT, "--in %s: %s", source,
                    location.type ? "it is neither a regular file nor a folder"
                                  : "there is no such file or folder");
    if (S_ISREG(location.type))
        NEED(transfer.name = path_join(plan->arena, "/", path_name(source)));
    transfer.skipped = text_is(location.path, "/") ? 0 : strlen(location.path);
    return copy(sandbox, &transfer, AT_FDCWD, location.path, location.path);
}

int transfer_open_destination(const struct plan *plan, const char *path)
{
    const char *inside = path_join(plan->arena, path, ".");

    NEED(inside);
    if (resolved_shows(&plan->resolved, WORKSPACE))
        return fail(EINVAL,
                    "--out needs the sandbox's own " WORKSPACE ", which the policy replaces");
    SCOPED_FD root = open_exact(AT_FDCWD, "/", O_PATH);
    TRY(root);
    ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
    return tree_open_parent(root, "", inside, true);
}

int transfer_out(const struct sandbox *sandbox, int folder, const char *path, bool symlinks)
{
    struct transfer transfer = {.writer =
                                    TREE_WRITER(.top = folder, .prefix = path, .to_host = true),
                                .skipped = strlen(WORKSPACE),
                                .symlinks = symlinks};

    fchmod(sandbox->init.workspace, 0755);
    return copy(sandbox, &transfer, sandbox->init.workspace, ".", WORKSPACE);
}
