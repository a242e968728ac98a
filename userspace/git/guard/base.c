#include "git/guard/base.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/shortage.h"
#include "base/text.h"
#include "git/guard/objects.h"
#include "git/guard/store.h"
#include "git/hash.h"

struct base_names {
    char files[8 + GIT_HEX_SIZE], index[8 + GIT_HEX_SIZE];
};

static struct base_names names_of(const struct git_view *view, const char *gitdir)
{
    struct base_names names;
    char digest[GIT_HEX_SIZE];

    git_digest(blob_of(gitdir + strlen(view->host)), digest);
    snprintf(names.files, sizeof(names.files), "files-%s", digest);
    snprintf(names.index, sizeof(names.index), "index-%s", digest);
    return names;
}

bool git_base_exists(const struct git_view *view, const char *gitdir)
{
    return entry_exists(view->folder, names_of(view, gitdir).files);
}

bool git_base_is_empty(const struct git_view *view, const char *gitdir)
{
    struct stat status;

    return looked_at(gitdir, fstatat(view->folder, names_of(view, gitdir).files, &status, 0)) ==
               0 &&
           !status.st_size;
}

int git_base_load(const struct git_view *view, struct arena *arena, const char *gitdir,
                  git_files *out)
{
    struct base_names names = names_of(view, gitdir);
    struct git_file index = {.name = "index", .mode = S_IFREG};
    SCOPED_FD fd = open_exact(view->folder, names.files, O_RDONLY | O_NONBLOCK);
    struct blob bytes;

    TRY(fd);
    TRY(fd_read_all(arena, fd, (size_t)8 * GIT_FILE_BYTES_MAX, &bytes));
    TRY(git_files_decode(arena, bytes, out));
    if (entry_exists(view->folder, names.index)) {
        TRY(git_file_read(arena, view->folder, names.index, &index.content, NULL));
        TRY(VEC_PUSH(arena, out, index));
    }
    git_files_sort(out);
    return git_files_unify(arena, out);
}

static int save(const struct git_view *view, const char *name, struct blob content)
{
    TRY(git_file_renew(view->folder, DRAFT, &(struct git_file){.content = content}));
    return renameat(view->folder, DRAFT, view->folder, name) < 0
               ? fail_errno("cannot keep a record of its files")
               : 0;
}

int git_base_save(const struct git_view *view, const char *gitdir, const git_files *files,
                  const git_files *earlier)
{
    struct base_names names = names_of(view, gitdir);
    SCOPED_ARENA scratch = {0};
    struct blob index = {0}, bytes;
    git_files others = {0};

    VEC_EACH (file, files) {
        if (text_is(file->name, "index"))
            index = file->content;
        else
            TRY(VEC_PUSH(&scratch, &others, *file));
    }
    if (!index.data)
        TRY(git_file_remove(view->folder, names.index));
    else if (!blob_is(index, git_files_find(earlier, "index").content))
        TRY(save(view, names.index, index));
    TRY(git_files_encode(&scratch, &others, &bytes));
    return save(view, names.files, bytes);
}

int git_base_keep_index(const struct git_view *view, const char *gitdir)
{
    struct base_names names = names_of(view, gitdir);
    SCOPED_FD host = open_exact(AT_FDCWD, gitdir, O_PATH | O_DIRECTORY);

    TRY(host);
    /* Another user's file cannot be linked, and some filesystems have no links. */
    if (linkat(host, "index", view->folder, names.index, 0) < 0) {
        SCOPED_FD index = open_exact(host, "index", O_RDONLY | O_NONBLOCK);
        struct stat status;

        TRY(index);
        SCOPED_FD copy = git_draft_open(view->folder, names.index, 0600);
        TRY(copy);
        TRY(git_copy_data(index, copy));
        if (fstat(index, &status) < 0 ||
            futimens(copy, (struct timespec[]){status.st_atim, status.st_mtim}) < 0)
            return fail_errno("cannot copy its index");
    }
    return open_exact(view->folder, names.index, O_RDONLY | O_NONBLOCK);
}
