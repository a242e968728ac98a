#include "review/layers.h"

#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "review/content.h"
#include "review/store.h"

void layer_place_close(struct layer_place *place)
{
    fd_close(&place->folder);
}

static int make_folder(struct layers *layers, const char *path, mode_t mode)
{
    SCOPED_PLACE(place);

    TRY(layers_reach(layers, path, &place));
    if (mkdirat(place.folder, place.name, 0700) < 0 && errno != EEXIST)
        return fail_errno("cannot make %s in the review", path);
    return VEC_PUSH(layers->review->arena, &layers->made, (struct layer_folder){path, mode});
}

int layers_reach(struct layers *layers, const char *path, struct layer_place *out)
{
    const struct review *review = layers->review;
    size_t index = 0;
    struct stat status;

    while (index < review->roots.count && !path_within(path, review->roots.at[index]))
        index++;
    if (index == review->roots.count)
        return fail(ENOENT, "%s is in no folder that is granted for writing", path);
    SCOPED_ARENA scratch = {0};
    char *inside = arena_printf(&scratch, "./%s%s", layer_names(index).upper,
                                path + strlen(review->roots.at[index]));
    NEED(inside);
    snprintf(out->name, sizeof(out->name), "%s", path_name(inside));
    *strrchr(inside, '/') = '\0';
    if ((out->folder = open_exact(layers->fd, inside, O_PATH | O_DIRECTORY)) != -ENOENT)
        return out->folder < 0 ? out->folder : 0;

    const char *above = path_parent(review->arena, path);
    NEED(above);
    SCOPED_FD host = open_exact(AT_FDCWD, above, O_PATH | O_DIRECTORY);
    if (host < 0 && host != -ENOENT)
        return host;
    if (host >= 0 && fstat(host, &status) < 0)
        return fail_errno("cannot look at %s", above);
    TRY(make_folder(layers, above, host < 0 ? content_new_folder_mode() : status.st_mode));
    TRY(out->folder = open_exact(layers->fd, inside, O_PATH | O_DIRECTORY));
    return 0;
}

/* It keeps the time that the task gave it, so that a build goes on from where it was. */
static int put_file(const struct review *review, const struct version *version,
                    const struct layer_place *place)
{
    SCOPED_FD source = store_open_content(review, version);
    char digest[DIGEST_LENGTH + 1];
    struct stat status;

    TRY(source);
    /* A file that is granted by itself has the host's content there. */
    unlinkat(place->folder, place->name, 0);
    SCOPED_FD fd =
        openat(place->folder, place->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno("cannot make it in the review");
    TRY(content_read(source, fd, digest));
    if (!text_is(digest, version->content))
        return fail(EIO, "the review's copy of it is damaged");
    if (fstat(source, &status) < 0 || fchmod(fd, version->mode & ACCESSPERMS) < 0 ||
        futimens(fd, (struct timespec[]){status.st_atim, status.st_mtim}) < 0)
        return fail_errno("cannot write it in the review");
    return 0;
}

int layers_put_change(struct layers *layers, const struct change *change)
{
    const struct change *parent = review_find_parent(layers->review, change);
    const struct version *after = &change->after;
    SCOPED_PLACE(place);

    if (parent && !S_ISDIR(parent->after.mode))
        return 0;
    if (S_ISDIR(after->mode))
        return make_folder(layers, change->path, after->mode);
    TRY(layers_reach(layers, change->path, &place));
    if (S_ISREG(after->mode))
        return put_file(layers->review, after, &place);
    /* To overlayfs, the device 0:0 stands for a deleted entry. */
    if ((S_ISLNK(after->mode) ? symlinkat(after->content, place.folder, place.name)
                              : mknodat(place.folder, place.name, after->mode ?: S_IFCHR, 0)) < 0)
        return fail_errno("cannot make it in the review");
    return 0;
}

int layers_finish(struct layers *layers)
{
    for (; layers->made.count; layers->made.count--) {
        const struct layer_folder *folder = &layers->made.at[layers->made.count - 1];
        SCOPED_PLACE(place);

        TRY(layers_reach(layers, folder->path, &place));
        if (fchmodat(place.folder, place.name, content_mode(folder->mode) & ALLPERMS, 0) < 0)
            return fail_errno("cannot set the mode of %s in the review", folder->path);
    }
    return 0;
}
