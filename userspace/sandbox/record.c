#include "sandbox/record.h"

#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/admission.h"
#include "enforce/cgroup.h"
#include "enforce/leftovers.h"
#include "enforce/subordinate.h"
#include "sandbox/folders.h"
#include "sandbox/git_link.h"
#include "sandbox/identity.h"
#include "sandbox/reclaim.h"

#define FOLDER "sandboxes"
#define RECORD_BYTES_MAX (64 << 20)

static const char *const kind_names[ENTRY_KINDS] = {"cgroup", "folder", "watched",   "reown",
                                                    "socket", "git",    "admission", "reclaim"};

static int open_folder(int state_folder)
{
    if (mkdirat(state_folder, FOLDER, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make the folder for records");
    return open_exact(state_folder, FOLDER, O_RDONLY | O_DIRECTORY);
}

int record_open(struct arena *arena, int state_folder, const char *id, struct record *out)
{
    SCOPED_FD folder = open_folder(state_folder);
    SCOPED_FD fd = -1;
    struct stat status;

    TRY(folder);
    /* A sweep may take the record away between its being made and its being locked. */
    do {
        fd_close(&fd);
        fd = openat(folder, id, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
        if (fd < 0 || flock(fd, LOCK_EX) < 0 || fstat(fd, &status) < 0) {
            int result = fail_errno("cannot make the sandbox's record");

            if (fd >= 0)
                unlinkat(folder, id, 0);
            return result;
        }
    } while (status.st_nlink == 0);
    *out =
        (struct record){.arena = arena, .folder = fd_take(&folder), .fd = fd_take(&fd), .id = id};
    int result = fd_write_all(out->fd, RECORD_FORMAT, sizeof(RECORD_FORMAT));
    return result < 0 ? fail_within(result, "the sandbox's record") : 0;
}

int record_add(struct record *record, enum entry_kind kind, const char *path)
{
    int result = fd_write_all(record->fd, kind_names[kind], strlen(kind_names[kind]) + 1);

    if (result == 0)
        result = fd_write_all(record->fd, path, strlen(path) + 1);
    if (result < 0)
        return fail_within(result, "the sandbox's record");
    return VEC_PUSH(record->arena, &record->entries, (struct record_entry){kind, path});
}

static int undo_entry(const struct record *record, const struct record_entry *entry)
{
    const char *id = record->id;
    struct identity own = {identity_of_sandbox(id), 0};

    switch (entry->kind) {
    case ENTRY_CGROUP:
        return cgroup_remove(entry->path);
    case ENTRY_FOLDER:
        return folder_remove(record, entry->path);
    case ENTRY_WATCHED:
        return leftover_set_aside(entry->path, id);
    case ENTRY_GIT:
        return git_job_undo(entry->path);
    case ENTRY_ADMISSION:
        return admission_end(entry->path);
    case ENTRY_SOCKET:
        return unlink(entry->path) < 0 && errno != ENOENT
                   ? fail_errno("cannot remove %s", entry->path)
                   : 0;
    case ENTRY_RECLAIM:
        return reclaim_undo(entry->path);
    default:
        return leftover_reown(
            entry->path,
            &(struct reowning){.owner = own.uid, .others = subordinate_ids_of_sandbox(own)});
    }
}

static bool holds_any(const entry_list *folders, const char *path)
{
    VEC_EACH (folder, folders)
        if (path_within(folder->path, path))
            return true;
    return false;
}

/* The record keeps only the folders that are in use and those above them, which it lists first. */
static int keep_only(struct record *record, const entry_list *in_use)
{
    entry_list all = record->entries;

    if (ftruncate(record->fd, sizeof(RECORD_FORMAT)) < 0 || lseek(record->fd, 0, SEEK_END) < 0)
        return fail_errno("cannot shorten the record of the sandbox %s", record->id);
    record->entries = (entry_list){0};
    VEC_EACH (entry, &all)
        if (entry->kind == ENTRY_FOLDER && holds_any(in_use, entry->path))
            TRY(record_add(record, ENTRY_FOLDER, entry->path));
    return 0;
}

int record_undo(struct record *record)
{
    entry_list in_use = {0};
    int result = 0;

    if (!record->id)
        return 0;
    VEC_EACH (folder, &record->locked)
        fd_close(folder);
    for (size_t i = record->entries.count; i-- > 0;) {
        int undone = UNLESS_SHORT(undo_entry(record, &record->entries.at[i]));

        if (undone > 0)
            undone = VEC_PUSH(record->arena, &in_use, record->entries.at[i]);
        result = undone < 0 ? undone : result;
    }
    if (result == 0 && in_use.count)
        result = keep_only(record, &in_use);
    else if (result == 0 && unlinkat(record->folder, record->id, 0) < 0)
        result = fail_errno("cannot remove the record of the sandbox %s", record->id);
    fd_close(&record->fd);
    fd_close(&record->folder);
    record->id = NULL;
    return result;
}

int record_parse(struct arena *arena, struct blob text, entry_list *out)
{
    const char *format = blob_next_string(&text);

    if (format && !text_is(format, RECORD_FORMAT))
        return fail(ENOTSUP, "its format is unknown");
    for (const char *name, *path;
         (name = blob_next_string(&text)) && (path = blob_next_string(&text));) {
        struct record_entry entry = {0, path};

        while (entry.kind < ENTRY_KINDS && !text_is(name, kind_names[entry.kind]))
            entry.kind++;
        if (entry.kind == ENTRY_KINDS || *path != '/')
            return fail(ENOTSUP, "it has an entry of the unknown kind '%s'", name);
        TRY(VEC_PUSH(arena, out, entry));
    }
    return 0;
}

/* Returns 1 if the record was a dead supervisor's. */
static int sweep_one(int folder, const char *id)
{
    SCOPED_FD fd = openat(folder, id, O_RDWR | O_NOFOLLOW | O_CLOEXEC);
    SCOPED_ARENA arena = {0};
    struct record record = {.arena = &arena, .id = id};
    struct stat status;
    struct blob text;

    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &status) < 0 || !status.st_nlink)
        return 0;
    TRY(fd_read_all(&arena, fd, RECORD_BYTES_MAX, &text));
    /* A later release's record is left for that release. */
    if (record_parse(&arena, text, &record.entries) < 0)
        return 0;
    record.folder = fcntl(folder, F_DUPFD_CLOEXEC, 0);
    record.fd = fd_take(&fd);
    TRY(record_undo(&record));
    return 1;
}

int records_sweep(int state_folder)
{
    SCOPED_DIR *dir = dir_open(state_folder, FOLDER);
    int count = 0;

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        int result = sweep_one(dirfd(dir), entry->d_name);

        /* A failure to clear up after another task does not stop this one. */
        if (result < 0)
            say("cannot clear the sandbox %s: %s", entry->d_name, error_message());
        count += result != 0;
    }
    return count;
}
