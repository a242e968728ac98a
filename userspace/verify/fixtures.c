/* The files that probes try, and the policies that they are tried under. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/path.h"
#include "probe/fixture.h"
#include "verify/verify.h"

#define PROGRAM_BYTES_MAX (64 << 20)

static const char policy[] =
    "files:\n"
    "  read: [../shown]\n"
    "  write: [.]\n"
    "  readonly: [./fixed]\n"
    "  deny: ['**/*.key', ./vault/denied, ./missing]\n"
    "exec: {allow: [../tools, ./build], deny: [../tools/banned]}\n"
    "net:\n"
    "  allow: [listed.test, 'listed.test:7', 'private.test:7', 'loop.test:9',\n"
    "    'host.bailey.internal:7', 'GET https://rules.test/open/**', '169.254.0.0/16:7',\n"
    "    '" FIXTURE_LISTED ":7', 'udp://" FIXTURE_LISTED ":7',\n"
    "    '[" FIXTURE_LISTED6 "]:7', 'udp://[" FIXTURE_LISTED6 "]:7']\n"
    "secrets: {TOKEN: {from: 'env:TOKEN', to: [api.test, forged.test]}}\n";

static const char narrow[] = "files: {write: [.]}\n"
                             "exec: {system: false, allow: [../tools]}\n"
                             "secrets: {TOKEN: {from: 'env:TOKEN', to: [api.test]}}\n";

static const char *const folders[] = {
    "../shown", "../hidden", "../tools",   "vault",        "a",
    "a/b",      ".git",      ".git/hooks", ".git/objects", ".git/refs",
};
static const char *const files[] = {
    "../shown/file", "../hidden/file", "file",         "fixed",       "spare",     "a/b/deep.key",
    "a/b/plain",     "link.key",       "vault/denied", ".git/config", ".git/HEAD",
};
static const char *const programs[] = {"../tools/allowed", "../tools/banned", "program"};

static int put(int folder, const char *name, struct blob content, mode_t mode)
{
    SCOPED_FD fd = openat(folder, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);

    return fd < 0 ? fail_errno("cannot make %s", name)
                  : fd_write_all(fd, content.data, content.size);
}

int fixtures_copy_program(const char *source, int folder, const char *name)
{
    SCOPED_FD fd = open(source, O_RDONLY | O_CLOEXEC);
    SCOPED_ARENA scratch = {0};
    struct blob content;

    if (fd < 0)
        return fail_errno("cannot read %s", source);
    TRY(fd_read_all(&scratch, fd, PROGRAM_BYTES_MAX, &content));
    return put(folder, name, content, 0755);
}

static int listen_at(const struct side *side, const char *name)
{
    SCOPED_FD fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    struct sockaddr_un at = {.sun_family = AF_UNIX};

    snprintf(at.sun_path, sizeof(at.sun_path), "%s/%s", side->work, name);
    if (fd < 0 || bind(fd, (struct sockaddr *)&at, sizeof(at)) < 0 || listen(fd, 8) < 0)
        return fail_errno("cannot listen at %s", at.sun_path);
    return fd_take(&fd);
}

/* The descriptors that keep the pipe and the sockets alive stay open until bailey ends. */
int fixtures_make(struct side *side)
{
    const struct world *world = side->world;
    const char *top = path_join(world->arena, world->top, side->sandboxed ? "inside" : "outside");

    NEED(top && (side->work = path_join(world->arena, top, "work")));
    ACCESS_FILES_AS(world->caller->uid, world->caller->gid);
    if (mkdir(top, 0755) < 0 || mkdir(side->work, 0755) < 0 ||
        (side->folder = open(side->work, O_PATH | O_CLOEXEC)) < 0)
        return fail_errno("cannot make %s", side->work);
    ARRAY_EACH (name, folders)
        if (mkdirat(side->folder, *name, 0755) < 0)
            return fail_errno("cannot make %s", *name);
    ARRAY_EACH (name, files)
        TRY(put(side->folder, *name, (struct blob){"\n", 1}, 0644));
    ARRAY_EACH (name, programs)
        TRY(fixtures_copy_program("/bin/true", side->folder, *name));
    TRY(put(side->folder, "../policy.yaml", (struct blob){policy, strlen(policy)}, 0644));
    TRY(put(side->folder, "../narrow.yaml", (struct blob){narrow, strlen(narrow)}, 0644));
    if (symlinkat("../tools/banned", side->folder, "alias") < 0)
        return fail_errno("cannot make a symlink");
    if (mkfifoat(side->folder, "../shown/pipe", 0644) < 0 ||
        openat(side->folder, "../shown/pipe", O_RDONLY | O_NONBLOCK | O_CLOEXEC) < 0)
        return fail_errno("cannot make a named pipe");
    TRY(listen_at(side, "../shown/socket"));
    TRY(side->listener = listen_at(side, "socket"));
    return 0;
}
