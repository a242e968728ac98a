#include "supervisor/workspace.h"

#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "ipc/packet.h"
#include "policy/compile/decide.h"
#include "policy/compile/explain.h"

#define ENTRIES_MAX 100000
#define LISTED_BYTES_MAX (8 << 20)

#define AS_SANDBOX(sandbox) ACCESS_FILES_AS((sandbox)->identity.uid, (sandbox)->identity.gid)

/* A path as the sandbox sees it, in its plainest spelling. */
struct inside {
    char path[PATH_MAX];
    size_t top; /* the length of the folder that it was found in */
};

static const char *relative(const struct inside *inside)
{
    return inside->path[inside->top] ? inside->path + inside->top + 1 : ".";
}

static int descend(struct inside *inside, const char *name, size_t length)
{
    size_t used = strlen(inside->path);

    if (used + length + 2 > sizeof(inside->path))
        return fail(ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
    snprintf(inside->path + used, length + 2, "/%s", name);
    return 0;
}

static int check_own_workspace(const struct sandbox *sandbox)
{
    if (resolved_shows(&sandbox->plan->resolved, WORKSPACE) || sandbox->init.workspace < 0)
        return fail(EINVAL, "copying needs the sandbox's own " WORKSPACE
                            ", which the policy replaces or denies");
    return 0;
}

/* A relative path starts in `folder`, and an absolute one may lie there or in /workspace. */
static int parse(const char *folder, const char *text, struct inside *out)
{
    const char *top = *text != '/' || path_within(text, folder) ? folder : WORKSPACE;
    const char *cursor = path_within(text, top) ? text + strlen(top) : text;

    if (cursor == text && *text == '/')
        return fail(EINVAL, "%s: only paths in " WORKSPACE "%s%s can be copied", text,
                    text_is(folder, WORKSPACE) ? "" : " and ",
                    text_is(folder, WORKSPACE) ? "" : folder);
    *out = (struct inside){.top = strlen(top)};
    TRY(descend(out, top + 1, out->top - 1));
    for (size_t length; (length = path_next(&cursor)); cursor += length) {
        if (length == 2 && text_after(cursor, ".."))
            return fail(EINVAL, "%s: a path may not hold '..'", text);
        if (length != 1 || *cursor != '.')
            TRY(descend(out, cursor, length));
    }
    return 0;
}

static int check(const struct sandbox *sandbox, const char *path, enum bly_effect wanted)
{
    const struct plan *plan = sandbox->plan;
    struct bly_verdict verdict = decide_path(&plan->table, path, wanted);

    if (verdict.allowed)
        return 0;
    const char *rule = explain_rule(plan->policy, verdict.rule);
    event_emit(sandbox->sink, &(struct audit_event){.kind = EVENT_FILE,
                                                    .verdict = VERDICT_DENY,
                                                    .operation = "copy",
                                                    .target = path,
                                                    .rule = rule});
    return fail(EACCES, "the policy denies %s (%s)", path, rule);
}

/* Paths are opened through the sandbox's own mounts, so its masks and read-only mounts hold. */
static int open_root(const struct sandbox *sandbox)
{
    if (sandbox->init.workspace < 0)
        return fail(EINVAL, "files are reached through " WORKSPACE ", which the policy denies");
    return open_exact(sandbox->init.workspace, "..", O_PATH | O_DIRECTORY);
}

static int open_inside(const struct sandbox *sandbox, const struct inside *inside, int flags)
{
    AS_SANDBOX(sandbox);
    SCOPED_FD root = open_root(sandbox);

    TRY(root);
    int fd = open_exact(root, inside->path + 1, flags);
    if (fd == -ELOOP)
        return fail(EINVAL, "%s is, or lies behind, a symlink", inside->path);
    return fd < 0 ? fail(-fd, "cannot open %s: %s", inside->path, strerror(-fd)) : fd;
}

/* Opens the folder that the first `length` bytes of a path name. */
static int make_folders(const struct sandbox *sandbox, const char *path, size_t length)
{
    AS_SANDBOX(sandbox);
    SCOPED_FD folder = open_root(sandbox);
    const char *cursor = path;
    char name[NAME_MAX + 2];

    TRY(folder);
    for (size_t size; cursor < path + length && (size = path_next(&cursor)); cursor += size) {
        SCOPED_FD above = fd_take(&folder);

        snprintf(name, sizeof(name), "%.*s", (int)size, cursor);
        if ((mkdirat(above, name, 0755) < 0 && errno != EEXIST) ||
            (folder = open_exact(above, name, O_PATH | O_DIRECTORY)) < 0)
            return fail_errno("cannot use %.*s as a folder", (int)(cursor + size - path), path);
    }
    return fd_take(&folder);
}

int workspace_make_folder(struct sandbox *sandbox, const char *path)
{
    struct inside inside;

    TRY(check_own_workspace(sandbox));
    TRY(parse(WORKSPACE, path, &inside));
    TRY(check(sandbox, inside.path, BLY_WRITE));
    SCOPED_FD folder = make_folders(sandbox, inside.path, strlen(inside.path));
    return folder < 0 ? folder : 0;
}

int workspace_draft(struct sandbox *sandbox, const char *path, mode_t mode, struct draft *out)
{
    SCOPED(draft_close) struct draft draft = DRAFT_NONE;
    const struct plan *plan = sandbox->plan;
    struct inside inside;

    TRY(check_own_workspace(sandbox));
    TRY(parse(WORKSPACE, path, &inside));
    if (text_is(inside.path, WORKSPACE))
        return fail(EISDIR, "a file needs a name in " WORKSPACE);
    /* Only BPF-LSM can keep a new file read-only, and a file of the host's must stay as it is. */
    bool may_be_read_only = plan->host->bpf_lsm && !resolved_shows(&plan->resolved, inside.path);
    TRY(check(sandbox, inside.path, may_be_read_only ? BLY_READ : BLY_WRITE));
    const char *name = path_name(inside.path);
    TRY(draft.folder = make_folders(sandbox, inside.path, name - 1 - inside.path));
    NEED(draft.name = strdup(name));

    AS_SANDBOX(sandbox);
    draft.fd = openat(draft.folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (draft.fd < 0 || fchmod(draft.fd, mode & 0777 ?: 0644) < 0)
        return fail_errno("cannot write %s", inside.path);
    *out = draft;
    draft = DRAFT_NONE; // NOLINT(clang-analyzer-deadcode.DeadStores): its cleanup reads it
    return 0;
}

int draft_commit(const struct sandbox *sandbox, struct draft *draft)
{
    SCOPED(draft_close) struct draft whole = *draft;
    char handle[32], passing[32];

    *draft = DRAFT_NONE;
    if (whole.fd < 0)
        return 0;
    snprintf(handle, sizeof(handle), "/proc/self/fd/%d", whole.fd);
    snprintf(passing, sizeof(passing), ".bailey-%s", sandbox->id);
    AS_SANDBOX(sandbox);
    if (linkat(AT_FDCWD, handle, whole.folder, passing, AT_SYMLINK_FOLLOW) == 0 &&
        renameat(whole.folder, passing, whole.folder, whole.name) == 0)
        return 0;
    int result = fail_errno("cannot write %s", whole.name);
    unlinkat(whole.folder, passing, 0);
    return result;
}

void draft_close(struct draft *draft)
{
    fd_close(&draft->fd);
    fd_close(&draft->folder);
    free(TAKE(draft->name));
}

static int open_regular(const struct sandbox *sandbox, const struct inside *inside, int flags)
{
    SCOPED_FD fd = open_inside(sandbox, inside, flags | O_NONBLOCK | O_NOCTTY);
    struct stat status;

    TRY(fd);
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at %s", inside->path);
    if (!S_ISREG(status.st_mode))
        return fail(EINVAL, "%s is not a regular file", inside->path);
    return fd_take(&fd);
}

static int open_to_read(struct sandbox *sandbox, const char *folder, const char *path)
{
    struct inside inside;

    TRY(parse(folder, path, &inside));
    TRY(check(sandbox, inside.path, BLY_READ));
    return open_regular(sandbox, &inside, O_RDONLY);
}

int workspace_open(struct sandbox *sandbox, const char *path)
{
    TRY(check_own_workspace(sandbox));
    return open_to_read(sandbox, WORKSPACE, path);
}

int working_folder_open(struct sandbox *sandbox, const char *path)
{
    return open_to_read(sandbox, sandbox->plan->resolved.cwd, path);
}

int working_folder_write(struct sandbox *sandbox, const char *path, struct blob content)
{
    struct inside inside;

    TRY(parse(sandbox->plan->resolved.cwd, path, &inside));
    TRY(check(sandbox, inside.path, BLY_WRITE));
    SCOPED_FD folder = make_folders(sandbox, inside.path, path_name(inside.path) - 1 - inside.path);
    TRY(folder);
    SCOPED_FD fd = open_regular(sandbox, &inside, O_WRONLY | O_CREAT | O_TRUNC);
    TRY(fd);
    /* With root's rights a write would leave a setuid bit in place. */
    AS_SANDBOX(sandbox);
    int result = fd_write_all(fd, content.data, content.size);
    return result < 0 ? fail_within(result, "%s", inside.path) : 0;
}

struct lister {
    struct sandbox *sandbox;
    struct inside inside;
    json_t *entries;
    uint64_t budget; /* holes and hard links let a small workspace hold much */
    size_t listed_bytes;
};

static int add_entry(struct lister *lister, json_t *entry)
{
    NEED(json_array_append_new(lister->entries, entry) == 0);
    lister->listed_bytes += strlen(lister->inside.path) + 48;
    if (json_array_size(lister->entries) > ENTRIES_MAX || lister->listed_bytes > LISTED_BYTES_MAX)
        return fail(E2BIG, "there are too many files to copy at once; copy a folder at a time");
    return 0;
}

static int skip(struct lister *lister, const char *why)
{
    return add_entry(lister, json_pack("{so so}", "path", json_text(relative(&lister->inside)),
                                       "skipped", json_text(why)));
}

static int list_entry(struct lister *lister, const struct stat *status)
{
    json_auto_t *path = json_string(relative(&lister->inside));
    bool folder = S_ISDIR(status->st_mode);
    uint64_t size = folder ? 0 : status->st_size;

    if (!path)
        return skip(lister, "its name is not UTF-8");
    if (!folder && !S_ISREG(status->st_mode))
        return skip(lister, "it is neither a regular file nor a folder");
    if (check(lister->sandbox, lister->inside.path, BLY_READ) < 0)
        return skip(lister, error_message());
    if (size > lister->budget)
        return skip(lister, "the files are larger than limits.disk");
    lister->budget -= size;
    return add_entry(lister,
                     json_pack("{sO si sI sb}", "path", path, "mode", status->st_mode & 0777,
                               "size", (json_int_t)size, "folder", folder));
}

static int list_folder(struct lister *lister)
{
    SCOPED_FD fd = open_inside(lister->sandbox, &lister->inside, O_RDONLY | O_DIRECTORY);
    SCOPED_DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    size_t length = strlen(lister->inside.path);
    struct stat status;

    if (!dir)
        return skip(lister, "it cannot be listed");
    fd_take(&fd);
    for (const struct dirent *entry; (entry = dir_next(dir)); lister->inside.path[length] = '\0') {
        if (descend(&lister->inside, entry->d_name, strlen(entry->d_name)) < 0)
            TRY(skip(lister, "a path below it is too long"));
        else if (fstatat(dirfd(dir), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
            TRY(list_entry(lister, &status));
        else if (errno != ENOENT)
            TRY(skip(lister, strerror(errno)));
    }
    return 0;
}

/* It goes level by level, so that a list that is cut short still has the top of the tree. */
static int list_tree(struct lister *lister, const char *folder, const char *path)
{
    struct inside *inside = &lister->inside;
    struct stat status;

    TRY(parse(folder, path, inside));
    TRY(check(lister->sandbox, inside->path, BLY_READ));
    SCOPED_FD fd = open_inside(lister->sandbox, inside, O_PATH);
    TRY(fd);
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at %s", inside->path);
    TRY(list_entry(lister, &status));
    for (size_t i = 0; i < json_array_size(lister->entries); i++) {
        const json_t *entry = json_array_get(lister->entries, i);
        const char *name = json_member(entry, "path");

        if (!json_is_true(json_object_get(entry, "folder")))
            continue;
        inside->path[inside->top] = '\0';
        if (!text_is(name, "."))
            TRY(descend(inside, name, strlen(name)));
        TRY(list_folder(lister));
    }
    return 0;
}

int workspace_list(struct sandbox *sandbox, const char *path, json_t **out)
{
    json_auto_t *entries = json_array();
    struct lister lister = {
        .sandbox = sandbox, .entries = entries, .budget = sandbox->plan->limits.disk};

    TRY(check_own_workspace(sandbox));
    TRY(list_tree(&lister, WORKSPACE, path));
    *out = json_incref(entries);
    return 0;
}

int working_folder_list(struct sandbox *sandbox, const char *path, json_t **out)
{
    json_auto_t *entries = json_array();
    struct lister lister = {.sandbox = sandbox, .entries = entries, .budget = UINT64_MAX};
    int result = list_tree(&lister, sandbox->plan->resolved.cwd, path);

    if (result < 0 && result != -E2BIG)
        return result;
    *out = json_pack("{ss% sO}", "folder", lister.inside.path, lister.inside.top, "files", entries);
    return *out ? 0 : fail(EILSEQ, "the folder's name is not UTF-8");
}
