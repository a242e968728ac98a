#include "review/patch.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/path.h"
#include "base/text.h"
#include "enforce/tool.h"
#include "review/content.h"
#include "review/store.h"

#define TEXT_BYTES_MAX ((size_t)16 << 20)

static const struct blob empty = {"", 0};

static struct blob link_target(const struct version *version)
{
    return S_ISLNK(version->mode) ? blob_of(version->content) : empty;
}

/* In a conflict the host's file may be missing or of any type, and then counts as empty. */
static int read_old(struct arena *arena, const struct change *change, struct blob *out)
{
    *out = link_target(&change->before);
    if (!S_ISREG(change->before.mode))
        return 0;
    SCOPED_FD folder = change_open_folder(change);
    SCOPED_FD fd = folder < 0 ? folder : content_open(folder, path_name(change->path));
    return fd < 0 ? 0 : fd_read_all(arena, fd, TEXT_BYTES_MAX, out);
}

static int read_new(struct arena *arena, const struct review *review, const struct change *change,
                    struct blob *out)
{
    *out = link_target(&change->after);
    if (!S_ISREG(change->after.mode))
        return 0;
    SCOPED_FD fd = store_open_content(review, &change->after);
    TRY(fd);
    return fd_read_all(arena, fd, TEXT_BYTES_MAX, out);
}

/* Most changes are whole files that come or go, which needs no comparison. */
static int whole_hunk(struct arena *arena, struct blob text, char sign, const char **out)
{
    bool ends_line = text.data[text.size - 1] == '\n';
    size_t lines = !ends_line;

    for (size_t i = 0; i < text.size; i++)
        lines += text.data[i] == '\n';
    char *hunk = arena_alloc(arena, text.size + lines + 128, 1);
    NEED(hunk);
    char *end = hunk + (sign == '+' ? sprintf(hunk, "@@ -0,0 +1,%zu @@\n", lines)
                                    : sprintf(hunk, "@@ -1,%zu +0,0 @@\n", lines));
    for (size_t i = 0; i < text.size; i++) {
        if (i == 0 || text.data[i - 1] == '\n')
            *end++ = sign;
        *end++ = text.data[i];
    }
    stpcpy(end, ends_line ? "" : "\n\\ No newline at end of file\n");
    *out = hunk;
    return 0;
}

static int memory_file(struct blob content)
{
    SCOPED_FD fd = memfd_create("diff", 0);

    if (fd < 0)
        return fail_errno("cannot make a memory file");
    TRY(fd_write_all(fd, content.data, content.size));
    return fd_take(&fd);
}

static int run_diff(struct arena *arena, struct blob old, struct blob new, const char **out)
{
    SCOPED_FD from = memory_file(old);
    SCOPED_FD to = memory_file(new);
    SCOPED_FD output = memory_file(empty);
    posix_spawn_file_actions_t actions;
    const char *program;
    char paths[2][32];
    struct blob text;
    int status = 0;
    pid_t pid = -1;

    TRY(from < 0 ? from : to < 0 ? to : output);
    if (tool_find(arena, "diff", NULL, &program) < 0)
        return fail(ENOENT, "diff is not installed; get it from the package diffutils");
    snprintf(paths[0], sizeof(paths[0]), "/proc/self/fd/%d", from);
    snprintf(paths[1], sizeof(paths[1]), "/proc/self/fd/%d", to);
    posix_spawn_file_actions_init(&actions);
    errno = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO)
                ?: posix_spawn(&pid, program, &actions, NULL,
                               (char *[]){"diff", "-a", "-u", paths[0], paths[1], NULL},
                               (char *[]){"LC_ALL=C", NULL});
    posix_spawn_file_actions_destroy(&actions);
    if (errno || waitpid(pid, &status, 0) < 0 || lseek(output, 0, SEEK_SET) < 0)
        return fail_errno("cannot run %s", program);
    if (!WIFEXITED(status) || WEXITSTATUS(status) > 1)
        return fail(EIO, "%s failed", program);
    TRY(fd_read_all(arena, output, 5 * TEXT_BYTES_MAX, &text));
    const char *hunks = strstr(text.data, "\n@@ ");
    *out = hunks ? hunks + 1 : "";
    return 0;
}

int patch_make(struct arena *arena, const struct review *review, const struct change *change,
               struct patch *out)
{
    struct blob old = empty, new = empty;

    *out = (struct patch){.hunks = ""};
    if (change->renamed || change->done || text_is(change->before.content, change->after.content))
        return 0;
    /* The rule may be one that keeps a secret from being shown. */
    bool secret = change->withheld && !change->is_plain && change->before.mode;
    int result = secret ? -EPERM : read_old(arena, change, &old);
    if (result == 0)
        result = read_new(arena, review, change, &new);
    if (result == -EFBIG || result == -EPERM) {
        out->omitted = result == -EFBIG ? "too large to show" : "not shown";
        return 0;
    }
    TRY(result);
    if ((out->binary = memchr(old.data, 0, old.size) || memchr(new.data, 0, new.size))) {
        out->omitted = "binary";
        return 0;
    }
    if (old.size && new.size)
        return run_diff(arena, old, new, &out->hunks);
    if (old.size || new.size)
        return whole_hunk(arena, old.size ? old : new, old.size ? '-' : '+', &out->hunks);
    return 0;
}
