#include "cli/policy_output.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"

int policy_output_open(const struct options *options, const struct caller *caller,
                       const char *otherwise, struct policy_output *out)
{
    const char *path = options->author.output ?: otherwise, *folder;

    *out = (struct policy_output){.folder = -1, .replaces = options->author.force};
    if (text_is(path, "-"))
        return 0;
    ACCESS_FILES_AS(caller->uid, caller->gid);
    NEED(folder = path_parent(options->policy.arena, path));
    out->path = path;
    out->folder = open(*folder ? folder : ".", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (out->folder < 0)
        return fail_errno("cannot write %s", path);
    struct stat status;
    bool exists = fstatat(out->folder, path_name(path), &status, AT_SYMLINK_NOFOLLOW) == 0;
    if (exists && !out->replaces)
        return fail(EEXIST, "%s exists; --force replaces it, and --output names another file",
                    path);
    if (!*path_name(path) || (exists && !S_ISREG(status.st_mode)))
        return fail(EINVAL, "%s is not a regular file; '--output -' prints the policy", path);
    return 0;
}

static int write_file(const struct policy_output *output, struct blob text)
{
    char draft[32];

    snprintf(draft, sizeof(draft), ".bailey-%d", getpid());
    SCOPED_FD fd = openat(output->folder, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return fail_errno("cannot write %s", output->path);
    const char *name = path_name(output->path);
    int result = fd_write_all(fd, text.data, text.size);

    if (result == 0 &&
        (output->replaces
             ? renameat(output->folder, draft, output->folder, name)
             : renameat2(output->folder, draft, output->folder, name, RENAME_NOREPLACE) &&
                   linkat(output->folder, draft, output->folder, name, 0)))
        result = fail_errno("cannot write %s", output->path);
    unlinkat(output->folder, draft, 0);
    return result;
}

int policy_output_write(const struct policy_output *output, const struct caller *caller,
                        struct blob text)
{
    ACCESS_FILES_AS(caller->uid, caller->gid);
    int result = output->path ? write_file(output, text) : 0;

    if (!output->path || result < 0)
        fwrite(text.data, 1, text.size, stdout);
    return result;
}

void policy_output_close(struct policy_output *output)
{
    fd_close(&output->folder);
}
