#include "daemon/compiler.h"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>

#include "base/architecture.h"
#include "base/fd.h"
#include "init/restrict.h"
#include "ipc/message.h"
#include "policy/compile/compile.h"
#include "policy/compile/rule_bytes.h"
#include "sandbox/binder_link.h"

#define COMPILE_MILLISECONDS 60000

int compiler_start(const struct caller *caller, struct helper *compiler)
{
    if (compiler->socket >= 0)
        return 0;
    SCOPED_FD program = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    struct stat status;
    if (program < 0 || fstat(program, &status) < 0)
        return fail_errno("cannot open the agent's program");
    if (!(status.st_mode & S_IXOTH))
        return fail(EACCES, "only root may run its program, so it cannot start a compiler");
    TRY(helper_run(program, HELPER_CONFINED, caller, (struct helper_setup){.name = COMPILER_NAME},
                   compiler));
    return 0;
}

/* The file has the layout, and then the pages. */
static int fetch_table(int socket, int rules, int file, struct arena *arena, struct bly_table *out)
{
    const size_t head = sizeof(out->layout), page = sizeof(*out->pages);
    SCOPED_MESSAGE answer = {0};
    struct blob table;

    if (file < 0)
        return fail_errno("cannot make a memory file");
    TRY(message_send(socket, json_object(), (int[]){rules, file}, 2));
    TRY(message_await(socket, COMPILE_MILLISECONDS, &answer));
    TRY(message_failure(answer.json));
    if (lseek(file, 0, SEEK_SET) < 0)
        return fail_errno("cannot read the table");
    TRY(fd_read_all(arena, file, head + BINDER_TABLE_PAGES_MAX * page, &table));
    if (table.size < head + page)
        return fail(EBADMSG, "the table is cut short");
    memcpy(&out->layout, table.data, head);
    out->pages = (const union bly_page *)(table.data + head);
    out->page_count = (table.size - head) / page;
    return 0;
}

int compiler_finish(struct helper *compiler, int rules, struct arena *arena, struct bly_table *out)
{
    SCOPED_FD file = memfd_create("bailey-table", MFD_CLOEXEC);
    int result = fetch_table(compiler->socket, rules, file, arena, out);

    helper_stop(compiler, 0);
    return result < 0 ? fail_within(result, "cannot compile the rules") : 0;
}

#define LOAD(member) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ALLOW(call) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), RETURN(SECCOMP_RET_ALLOW)

/* From here on it has its three descriptors and memory. baileyd does not link libseccomp. */
static int confine(void)
{
    static const struct sock_filter filter[] = {
        LOAD(arch),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE_SECCOMP, 1, 0),
        RETURN(SECCOMP_RET_KILL_PROCESS),
        LOAD(nr),
        ALLOW(read),
        ALLOW(write),
        ALLOW(sendmsg),
        ALLOW(brk),
        ALLOW(mmap),
        ALLOW(munmap),
        ALLOW(mremap),
        ALLOW(exit_group),
        RETURN(SECCOMP_RET_ERRNO | EPERM),
    };

    if (prctl(PR_SET_DUMPABLE, 0) < 0 || prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL) < 0 ||
        filter_install(filter, sizeof(filter), 0) < 0)
        return fail_errno("cannot confine the compiler");
    return 0;
}

static int compile_request(struct arena *arena, struct message *request)
{
    path_rules rules = {0};
    struct bly_table table;
    struct blob bytes;

    TRY(message_await(STDIN_FILENO, -1, request));
    /* Only a memory file has seals, and reading any other kind might wait. */
    if (request->fd_count != 2 || fcntl(request->fds[0], F_GET_SEALS) < 0 ||
        lseek(request->fds[0], 0, SEEK_SET) < 0)
        return fail(EBADMSG, "they must come in a memory file");
    TRY(fd_read_all(arena, request->fds[0], RULE_BYTES_MAX, &bytes));
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    TRY(confine());
    TRY(rules_from_bytes(arena, bytes, &rules));
    TRY(compile(arena, &rules, NULL, &table));
    if (table.page_count > BINDER_TABLE_PAGES_MAX)
        return fail(E2BIG, "their table is too large");
    TRY(fd_write_all(request->fds[1], &table.layout, sizeof(table.layout)));
    return fd_write_all(request->fds[1], table.pages, table.page_count * sizeof(*table.pages));
}

int compiler_main(void)
{
    static struct message request;
    static struct arena arena;

    prctl(PR_SET_NAME, COMPILER_NAME);
    _exit(message_answer(STDIN_FILENO, compile_request(&arena, &request), NULL, NULL, 0) < 0);
}
