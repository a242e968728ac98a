#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/shm.h>
#include <unistd.h>

#include "base/path.h"
#include "enforce/leftovers.h"
#include "enforce/tproxy.h"
#include "enforce/veth.h"
#include "probe/fixture.h"
#include "sandbox/identity.h"
#include "verify/verify.h"

#define PROGRAM "bailey-probe"

static const struct endpoint_fixture {
    const char *address;
    int port, type;
} endpoints[] = {
    {"127.0.0.1", PORT_DNS, SOCK_DGRAM},
    {"0.0.0.0", PORT_ECHO, SOCK_STREAM},
    {"0.0.0.0", PORT_OTHER_ECHO, SOCK_STREAM},
    {"0.0.0.0", PORT_HTTP, SOCK_STREAM},
    {"0.0.0.0", PORT_HTTPS, SOCK_STREAM},
    {"0.0.0.0", PORT_FORWARDER, SOCK_STREAM},
    {FIXTURE_LISTED, PORT_ECHO, SOCK_DGRAM},
    {FIXTURE_UNLISTED, PORT_ECHO, SOCK_DGRAM},
    {"::", PORT_ECHO, SOCK_STREAM},
    {FIXTURE_LISTED6, PORT_ECHO, SOCK_DGRAM},
    {FIXTURE_UNLISTED6, PORT_ECHO, SOCK_DGRAM},
};

/* The network has only loopback, to which every address leads. */
static int enter_namespaces(struct world *world)
{
    const struct caller *caller = world->caller;
    struct identity own = {caller->uid, caller->gid};

    if (unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWIPC |
                (caller->privileged ? 0 : CLONE_NEWUSER)) < 0)
        return fail_errno("cannot make namespaces for the fixtures ('bailey doctor' says more)");
    if (!caller->privileged)
        TRY(identity_map(getpid(), caller, &(struct id_map){.inside = own, .host = own}));
    if (mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0 ||
        shmget((key_t)strtol(SEGMENT_KEY, NULL, 10), 1, IPC_CREAT | 0666) < 0)
        return fail_errno("cannot set up the fixtures' namespaces ('bailey doctor' says more)");
    TRY(loopback_up());
    TRY(tproxy_claim_addresses(true));
    world->ipv6 = tproxy_claim_addresses(false) == 0;
    return 0;
}

static int make_top(struct world *world)
{
    char own[PATH_MAX] = "", top[] = "/var/tmp/bailey-verify-XXXXXX";
    struct arena *arena = world->arena;

    if (readlink("/proc/self/exe", own, sizeof(own) - 1) < 0)
        return fail_errno("cannot find " PROGRAM);
    const char *beside = path_parent(arena, own), *source;
    NEED(beside && (source = path_join(arena, beside, PROGRAM)));
    ACCESS_FILES_AS(world->caller->uid, world->caller->gid);
    if (!mkdtemp(top))
        return fail_errno("cannot make a folder in /var/tmp");
    NEED((world->top = arena_strdup(arena, top)) &&
         (world->probe = path_join(arena, top, PROGRAM)));
    NEED(world->certificate = path_join(arena, top, "certificate.pem"));
    NEED(world->heard = path_join(arena, top, "heard"));
    int result = fixtures_copy_program(source, AT_FDCWD, world->probe);
    return result < 0 ? fail_within(result, PROGRAM " must lie beside bailey") : 0;
}

/* With no such file, resolvers ask loopback anyway. */
static int name_own_resolver(const struct world *world)
{
    const char *path = path_join(world->arena, world->top, "resolv.conf");

    NEED(path);
    SCOPED_FD fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd < 0 || fchmod(fd, 0644) < 0 || dprintf(fd, "nameserver 127.0.0.1\n") < 0 ||
        (mount(path, "/etc/resolv.conf", NULL, MS_BIND, NULL) < 0 && errno != ENOENT))
        return fail_errno("cannot give the fixtures a resolver");
    return 0;
}

static int listen_on(const struct endpoint_fixture *endpoint)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV}, *at;
    char port[8];
    int on = 1;

    snprintf(port, sizeof(port), "%d", endpoint->port);
    if (getaddrinfo(endpoint->address, port, &hints, &at) != 0)
        return fail(EINVAL, "cannot read the address %s", endpoint->address);
    SCOPED_FD fd = socket(at->ai_family, endpoint->type, 0);
    setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &on, sizeof(on));
    setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof(on));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    int result = bind(fd, at->ai_addr, at->ai_addrlen);
    freeaddrinfo(at);
    if (result < 0 || (endpoint->type == SOCK_STREAM && listen(fd, 16) < 0))
        return fail_errno("cannot serve on %s", endpoint->address);
    return fd_take(&fd);
}

static int become_servers(const struct world *world)
{
    const char *words[COUNT(endpoints) + 5] = {PROGRAM, "serve", world->certificate, world->heard};
    size_t count = 4;

    ARRAY_EACH (endpoint, endpoints) {
        int fd;

        if (strchr(endpoint->address, ':') && !world->ipv6)
            continue;
        TRY(fd = listen_on(endpoint));
        NEED(words[count++] = arena_printf(world->arena, "%d", fd));
    }
    TRY(helper_drop_privilege(HELPER_OWNER, world->caller));
    execve(world->probe, (char **)words, (char *[]){NULL});
    return fail_errno("cannot run %s", world->probe);
}

int world_open(struct world *world)
{
    char ready[4];

    /* First, so that the kernel programs are pinned where the host's own runs find them. */
    TRY(machine_open(world->arena, world->caller, &world->machine));
    TRY(machine_probe(world->arena, &world->machine));
    if (world->machine.host.bpf_net)
        pins_unlock(&world->machine.state);
    TRY(enter_namespaces(world));
    TRY(make_top(world));
    TRY(name_own_resolver(world));
    pid_t pid = helper_fork((struct helper_setup){.stream = true}, &world->servers);
    if (pid == 0) {
        become_servers(world);
        dprintf(STDERR_FILENO, "bailey: %s\n", error_message());
        _exit(1);
    }
    TRY(world->server_pid = pid);
    if (read(world->servers.socket, ready, sizeof(ready)) <= 0)
        return fail(EIO, "the fixtures' servers did not start");
    return 0;
}

int world_close(struct world *world)
{
    helper_stop(&world->servers, 1000);
    machine_close(&world->machine);
    ACCESS_FILES_AS(world->caller->uid, world->caller->gid);
    return world->top ? leftover_remove_tree(AT_FDCWD, world->top) : 0;
}
