#include "review/resume.h"

#include "base/path.h"
#include "base/shell_word.h"
#include "review/git_index.h"

static int check_granted(const struct review *review, const strings *earlier)
{
    VEC_EACH (change, &review->changes) {
        if (path_within_any(change->path, &review->roots))
            continue;
        VEC_EACH (root, earlier)
            if (path_within(change->path, *root))
                return fail(EINVAL,
                            "it has changes in %s, which this run may not write; add --write %s",
                            *root, shell_word(review->arena, *root) ?: *root);
    }
    return 0;
}

/* A layer would hide what the host has put in such a folder, which would then seem deleted. */
static bool concerns_folder(const struct change *change, int folder)
{
    struct stat host = {0};

    if (folder >= 0)
        fstatat(folder, path_name(change->path), &host, AT_SYMLINK_NOFOLLOW);
    return folder < 0 || S_ISDIR(host.st_mode) || S_ISDIR(change->before.mode) ||
           S_ISDIR(change->after.mode);
}

static int resume_change(struct layers *layers, struct change *change)
{
    struct review *review = layers->review;
    SCOPED_FD folder = change_open_folder(change);

    TRY(review_inspect_one(review, change, folder));
    TRY(review_merge_index(review, change, folder));
    if (change->conflict && concerns_folder(change, folder))
        return fail(EEXIST,
                    "%s; put that back as it was, or apply other paths and discard the rest",
                    change->conflict);
    if (change->conflict)
        TRY(VEC_PUSH(review->arena, &review->bases, (struct base){change->path, change->before}));
    return change->done ? 0 : layers_put_change(layers, change);
}

int review_resume(struct layers *layers, const strings *earlier_roots)
{
    TRY(check_granted(layers->review, earlier_roots));
    VEC_EACH (change, &layers->review->changes) {
        int result = resume_change(layers, change);

        if (result < 0)
            return fail_within(result, "%s", change->path);
    }
    return 0;
}
