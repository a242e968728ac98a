/*
 * A guest's file requests, against a root that has a symlink out of it and no mounts to hold it in.
 * Each is a byte for its size, one for its operation and one for its node, and then its body.
 */
#include <signal.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/resource.h>

#include "base/fd.h"
#include "enforce/leftovers.h"
#include "fuzz.h"
#include "vm/files/server.h"

#define FILE_BYTES_MAX (1 << 20)

/* What the file outside holds. An input that could learn it would write it and read it back. */
static char secret[32];

static int make_root(int top)
{
    snprintf(secret, sizeof(secret), "%08x%08x", arc4random(), arc4random());
    REQUIRE(mknodat(top, "outside", S_IFREG | 0644, 0) == 0 &&
            file_write(top, "outside", secret) == 0 && mkdirat(top, "root", 0755) == 0 &&
            mkdirat(top, "root/d", 0755) == 0 && mknodat(top, "root/f", S_IFREG | 0644, 0) == 0 &&
            mkfifoat(top, "root/p", 0644) == 0 && symlinkat("../outside", top, "root/l") == 0 &&
            symlinkat("..", top, "root/u") == 0);
    return openat(top, "root", O_PATH);
}

static void ask(struct file_server *server, const uint8_t *bytes, size_t size)
{
    static uint64_t answer[MUX_MESSAGE_MAX / 8];
    const struct fuse_in_header head = {.opcode = bytes[0], .nodeid = bytes[1], .unique = 7};
    const struct fuse_out_header *out = (const void *)answer;
    SCOPED_FREE char *request = malloc(sizeof(head) + size - 2);

    REQUIRE(request);
    memcpy(mempcpy(request, &head, sizeof(head)), bytes + 2, size - 2);
    size = file_server_answer(server, (struct blob){request, sizeof(head) + size - 2}, answer);
    REQUIRE(!size || (size == out->len && size <= sizeof(answer) && out->unique == 7 &&
                      out->error <= 0 && (!out->error || size == sizeof(*out))));
    REQUIRE(!memmem(answer, size, secret, strlen(secret)));
    /* So that files are opened again by their names too. */
    server->nodes.open_most = 0;
}

static bool is_unchanged(int folder, const char *name, const struct stat *before)
{
    struct stat after;

    return fstatat(folder, name, &after, 0) == 0 && after.st_mode == before->st_mode &&
           after.st_size == before->st_size && after.st_nlink == before->st_nlink &&
           after.st_uid == before->st_uid && after.st_mtime == before->st_mtime;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char path[] = "/dev/shm/bailey-fuzz-XXXXXX";
    SCOPED_FD back = open(".", O_PATH);
    SCOPED_FD top = open(mkdtemp(path) ?: "", O_RDONLY);
    struct stat folder, outside;
    struct file_server server;
    struct rlimit usual;

    signal(SIGXFSZ, SIG_IGN);
    REQUIRE(file_server_open(&server, make_root(top), -1, (char *[]){NULL}) == 0);
    REQUIRE(fstat(top, &folder) == 0 && fstatat(top, "outside", &outside, 0) == 0 &&
            getrlimit(RLIMIT_FSIZE, &usual) == 0 && chdir("/proc/self/fd") == 0 &&
            setrlimit(RLIMIT_FSIZE, &(struct rlimit){FILE_BYTES_MAX, usual.rlim_max}) == 0);
    for (size_t at = 0, length; at + 3 <= size; at += 1 + length) {
        length = MIN(data[at] + 2U, size - at - 1);
        ask(&server, data + at + 1, length);
    }
    file_server_close(&server);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0 && fchdir(back) == 0);
    REQUIRE(is_unchanged(top, ".", &folder) && is_unchanged(top, "outside", &outside));
    REQUIRE(leftover_remove_tree(AT_FDCWD, path) == 0);
    return 0;
}
