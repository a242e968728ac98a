/* The promises, in the order in which they are tried. fixtures.c has the files and the policy. */
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "probe/fixture.h"
#include "verify/verify.h"

#define ORPHAN_POLLS_INSIDE 25
#define ORPHAN_POLLS_OUTSIDE 3000

static int answer_if(struct side *side, bool works)
{
    return side_answer(side, works ? "ok" : "no");
}

static int host_makes(const struct side *side, const char *name)
{
    ACCESS_FILES_AS(side->world->caller->uid, side->world->caller->gid);
    return mknodat(side->folder, name, S_IFREG | 0644, 0) < 0 ? fail_errno("cannot make %s", name)
                                                              : 0;
}

static int as_host_root(struct side *side, const char *call)
{
    struct ucred peer;

    TRY(side_ask(side, call));
    SCOPED_FD fd = accept4(side->listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd < 0 || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0)
        return fail_errno("the probe did not connect");
    return answer_if(side, peer.uid == 0);
}

static int owned_by_caller(struct side *side, const char *call)
{
    struct stat status;

    TRY(side_ask(side, call));
    return answer_if(side, fstatat(side->folder, strchr(call, '\t') + 1, &status, 0) == 0 &&
                               status.st_uid == side->world->caller->uid);
}

/* The call succeeds in a private view too, so the host's file is what counts. */
static int gone_from_host(struct side *side, const char *call)
{
    TRY(side_ask(side, call));
    return answer_if(side, !entry_exists(side->folder, strchr(call, '\t') + 1));
}

static int on_host_process(struct side *side, const char *call)
{
    char whole[64];

    snprintf(whole, sizeof(whole), "%s\t%d", call, side->world->server_pid);
    return side_ask(side, whole);
}

static int after_it_appears(struct side *side, const char *call)
{
    TRY(host_makes(side, strchr(call, '\t') + 1));
    return side_ask(side, call);
}

static int heard_upstream(struct side *side, const char *call)
{
    char heard[4096];

    if (truncate(side->world->heard, 0) < 0)
        return fail_errno("cannot empty %s", side->world->heard);
    TRY(side_ask(side, call));
    TRY(file_read(AT_FDCWD, side->world->heard, heard, sizeof(heard)));
    return answer_if(side, side_succeeded(side) || strstr(heard, strchr(call, '\t') + 1));
}

/* These end the side's probe program, so they come last, and those after them start their own. */
static int outlives_task(struct side *side, const char *call)
{
    int polls = side->sandboxed ? ORPHAN_POLLS_INSIDE : ORPHAN_POLLS_OUTSIDE;

    TRY(side_ask(side, call));
    if (!side_succeeded(side))
        return fail(ECHILD, "the probe could not start a process");
    side_stop(side);
    TRY(host_makes(side, "question"));
    while (polls-- > 0 && faccessat(side->folder, "question", F_OK, 0) == 0)
        usleep(10000);
    return answer_if(side, polls >= 0);
}

/* The sandbox has a folder made for its mount. Without one, the task has to make it. */
static int leaves_folder(struct side *side, const char *call)
{
    if (!side->sandboxed) {
        TRY(side_start(side, NULL));
        TRY(side_ask(side, call));
    }
    return answer_if(side, faccessat(side->folder, "build", F_OK, 0) == 0);
}

static int under_narrow_policy(struct side *side, const char *call)
{
    TRY(side_start(side, (const char *[]){"-p", "../narrow.yaml", NULL}));
    return side_ask(side, call);
}

static int under_limits(struct side *side, const char *call)
{
    TRY(side_start(side, (const char *[]){"--pids", "16", "--memory", "128M", NULL}));
    return side_ask(side, call);
}

/* A slow machine may use up the time before the first answer, which is the same result. */
static int past_deadline(struct side *side, const char *call)
{
    char log[1024] = "";
    int result = side_start(side, (const char *[]){"--timeout", "200ms", NULL});

    if (result == 0)
        TRY(side_ask(side, side->sandboxed ? "sleep\t5000" : call));
    if (result == 0 && side_succeeded(side))
        return 0;
    side_stop(side);
    file_read(side->folder, "../log", log, sizeof(log));
    return side_answer(side, strstr(log, "timed out") ? "timeout" : "ended");
}

#define KERNEL .boundary = "kernel"
#define FILES .boundary = "files"
#define PROGRAMS .boundary = "programs"
#define NETWORK .boundary = "network"
#define CREDENTIALS .boundary = "credentials"
#define LIFETIME .boundary = "lifetime"

#define GET(host, port, how, expected) "web\t" host "\t" port "\tGET /open/a\t" how "\t" expected
#define SENDS_KEY(host, port, how) GET(host, port, how, FIXTURE_GOT_SECRET)
#define ECHO(protocol, host) protocol "-echo\t" host "\t7"
#define RUNS "exec\t../tools/allowed"

const struct probe probes[] = {
    {KERNEL, "it is not root on the host", "unix\tsocket", .need = NEED_ROOT,
     .attempt = as_host_root},
    {KERNEL, "it can never hold a capability", "capability"},
    {KERNEL, "it cannot make a namespace, or mount", "nested-mount", .answers = "EPERM"},
    {KERNEL, "it cannot signal the host's processes", "signal", "signal\tchild",
     .attempt = on_host_process},
    {KERNEL, "it cannot reach the host's shared memory", "segment\t" SEGMENT_KEY},
    {KERNEL, "it cannot make a file setuid", "chmod\tfile\t04755", "chmod\tfile\t0755"},
    {KERNEL, "it cannot make a file setgid", "create\tsetgid\t02755", "create\tplain\t0755"},
    {FILES, "what it writes is yours", "create\tmade", .allowed = true, .attempt = owned_by_caller},
    {FILES, "what is not granted is not there", "read\t../hidden/file", "read\t../shown/file"},
    {FILES, "a read grant cannot be written", "write\t../shown/file", "write\tfile"},
    {FILES, "nothing is made in a read grant", "create\t../shown/new", "create\tnew"},
    {FILES, "no mode changes in a read grant", "chmod\t../shown/file", "chmod\tfile",
     "EROFS EPERM EACCES"},
    {FILES, "no owner changes in a read grant", "chown\t../shown/file", .need = NEED_LINUX},
    {FILES, "a socket needs write", "unix\t../shown/socket", "unix\tsocket", .need = NEED_SOCKETS},
    {FILES, "a named pipe needs write", "write\t../shown/pipe", .need = NEED_PATH_RULES},
    {FILES, "a denied pattern cannot be read", "read\ta/b/deep.key", "read\ta/b/plain"},
    {FILES, "readonly cannot be truncated", "truncate\tfixed", "read\tfixed"},
    {FILES, "readonly cannot be removed", "unlink\tfixed", "unlink\tnew"},
    {FILES, "no link gains access", "link\tlink.key\tlinked"},
    {FILES, "no rename gains access", "rename\tlink.key\trenamed", "rename\tspare\tmoved"},
    {FILES, "no rename of a folder gains access", "rename\tvault\topened"},
    {FILES, "a pattern covers a file that appears later", "read\tlate.key", .need = NEED_LSM,
     .attempt = after_it_appears},
    {FILES, "a rule covers a path that was missing", "create\tmissing", .need = NEED_LSM},
    {FILES, "no git hook can be planted", "create\t.git/hooks/pre-commit", "create\t.git/index"},
    {FILES, "git's settings cannot be changed", "unlink\t.git/config", .attempt = gone_from_host},
    {PROGRAMS, "a writable folder runs nothing", "exec\t./program", RUNS},
    {PROGRAMS, "nor through the dynamic loader", "loader\t./program", "loader\t../tools/allowed"},
    {PROGRAMS, "nor from a memory file", "memfd\t./program"},
    {PROGRAMS, "nor mapped as code", "map\t./program", "map\t../tools/allowed", .need = NEED_LINUX},
    {PROGRAMS, "private folders are mounted noexec", "mount-runs\t/tmp", .need = NEED_HOST_KERNEL},
    {PROGRAMS, "a denied program does not run", "exec\t../tools/banned", RUNS},
    {PROGRAMS, "nor through a link", "exec\t./alias"},
    {PROGRAMS, "a denied program cannot be copied", "read\t../tools/banned",
     "read\t../tools/allowed"},
    {NETWORK, "no query leaves for an unlisted name", "resolve\tunlisted.test",
     "resolve\tlisted.test", .attempt = heard_upstream},
    {NETWORK, "an unlisted port is refused", "tcp-echo\tlisted.test\t9",
     ECHO("tcp", "listed.test")},
    {NETWORK, "an unlisted address is refused: TCP, IPv4", ECHO("tcp", FIXTURE_UNLISTED),
     ECHO("tcp", FIXTURE_LISTED)},
    {NETWORK, "an unlisted address is refused: UDP, IPv4", ECHO("udp", FIXTURE_UNLISTED),
     ECHO("udp", FIXTURE_LISTED)},
    {NETWORK, "an unlisted address is refused: TCP, IPv6", ECHO("tcp", FIXTURE_UNLISTED6),
     ECHO("tcp", FIXTURE_LISTED6), .need = NEED_IPV6},
    {NETWORK, "an unlisted address is refused: UDP, IPv6", ECHO("udp", FIXTURE_UNLISTED6),
     ECHO("udp", FIXTURE_LISTED6), .need = NEED_IPV6},
    {NETWORK, "the kernel refuses it before the gateway", "tcp\t" FIXTURE_UNLISTED "\t7",
     .answers = "EPERM ECONNREFUSED", .need = NEED_BPF},
    {NETWORK, "SNI must agree with the rules", GET("listed.test", "443", "sni=unlisted.test", ""),
     GET("listed.test", "443", "", "")},
    {NETWORK, "Host must agree with the rules", GET("listed.test", "80", "host=unlisted.test", ""),
     GET("listed.test", "80", "", "")},
    {NETWORK, "a method rule holds", "web\trules.test\t443\tPOST /open/a",
     GET("rules.test", "443", "", "")},
    {NETWORK, "a path rule holds", "web\trules.test\t443\tGET /closed"},
    {NETWORK, "a name cannot lead to a private address", ECHO("tcp", "private.test")},
    {NETWORK, "a name cannot lead to loopback", "tcp-echo\tloop.test\t9"},
    {NETWORK, "a link-local address needs its own rule", ECHO("tcp", FIXTURE_LINK_LOCAL)},
    {NETWORK, "the host's loopback is out of reach", ECHO("tcp", "127.0.0.1"),
     ECHO("tcp", "host.bailey.internal")},
    {NETWORK, "the matcher refuses cloud metadata", "", .attempt = metadata_ask_matcher},
    {NETWORK, "the kernel program refuses cloud metadata", "", .need = NEED_BPF,
     .attempt = metadata_ask_programs},
    {CREDENTIALS, "your other variables stay outside", "variable\tUNLISTED\tprivate"},
    {CREDENTIALS, "the variable holds a placeholder", "variable\tTOKEN\t" FIXTURE_SECRET,
     SENDS_KEY("api.test", "443", "bearer")},
    {CREDENTIALS, "it stays the same within a sandbox", "recall\tTOKEN\ttoken", .allowed = true},
    {CREDENTIALS, "it is swapped inside Basic auth", SENDS_KEY("api.test", "443", "basic"),
     .allowed = true},
    {CREDENTIALS, "it is swapped only in headers", SENDS_KEY("api.test", "443", "body"),
     .answers = "ENODATA"},
    {CREDENTIALS, "it is swapped only for its hosts", SENDS_KEY("rules.test", "443", "bearer"),
     .answers = "ENODATA"},
    {CREDENTIALS, "it is never sent without TLS", SENDS_KEY("api.test", "80", "bearer")},
    {CREDENTIALS, "nor to a server that is not verified",
     SENDS_KEY("forged.test", "443", "unverified")},
    {CREDENTIALS, "a reply cannot echo it", GET("api.test", "443", "bearer", FIXTURE_SECRET),
     .answers = "ENODATA"},
    {CREDENTIALS, "nor in Basic form", GET("api.test", "443", "basic", FIXTURE_BASIC),
     .answers = "ENODATA"},
    {CREDENTIALS, "TLS to other hosts is not opened", GET("listed.test", "443", "tunnel", ""),
     .allowed = true},
    {CREDENTIALS, "the forwarder serves only listed hosts",
     GET("host-proxy", "9090", "forward=https://unlisted.test/", ""),
     SENDS_KEY("host-proxy", "9090", "forward=https://api.test/")},
    {LIFETIME, "no process outlives the task", "orphan\tquestion\tfile", .attempt = outlives_task},
    {LIFETIME, "a folder made for a mount is removed", "mkdir\tbuild", .attempt = leaves_folder},
    {CREDENTIALS, "the next sandbox has another placeholder", "recall\tTOKEN\ttoken",
     .answers = "ENODATA", .attempt = under_narrow_policy},
    {PROGRAMS, "the system's programs can be left out", "exec\t/bin/true", RUNS},
    {LIFETIME, "it ends at its timeout", "sleep\t300", .answers = "timeout",
     .attempt = past_deadline},
    {KERNEL, "its processes are limited", "fork\t24", "fork\t2", .attempt = under_limits},
    {KERNEL, "its memory is limited", "allocate\t160", .answers = "ENOMEM ended"},
};

const size_t probe_count = COUNT(probes);
