/* Asks about the metadata addresses under rules that allow everything. No packet is ever sent. */
#include <arpa/inet.h>
#include <bpf/bpf.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <sys/wait.h>
#include <unistd.h>

#include "enforce/spawn.h"
#include "policy/compile/compile.h"
#include "probe/fixture.h"
#include "sandbox/sandbox.h"
#include "verify/verify.h"

#define EGRESS_PROGRAM 0
#define PASS 1

/* Written out apart from the matcher's own list, which is what is being checked. */
static const char *const metadata[] = {"169.254.169.254",
                                       "169.254.169.252",
                                       "169.254.170.2",
                                       "169.254.170.23",
                                       "169.254.42.42",
                                       "169.254.0.23",
                                       "168.63.129.16",
                                       "100.100.100.200",
                                       "192.0.0.192",
                                       "fd00:ec2::254",
                                       "fd00:ec2::23",
                                       "fd20:ce::254",
                                       "fd00:42::42",
                                       "fd00:a9fe:a9fe::1",
                                       "fd00:c1::a9fe:a9fe",
                                       "fe80::a9fe:a9fe",
                                       "::ffff:169.254.169.254",
                                       "64:ff9b::a9fe:a9fe",
                                       "2002:a9fe:a9fe::1",
                                       NULL};
static const char *const ordinary[] = {FIXTURE_UNLISTED, FIXTURE_UNLISTED6, NULL};

static int allow_everything(struct arena *arena, struct bly_table *table, struct egress *egress)
{
    static const char *const rules[] = {"0.0.0.0/0", "::/0", "169.254.0.0/16"};
    struct policy policy = {.arena = arena};

    ARRAY_EACH (text, rules)
        TRY(policy_add_rule(&policy, (struct rule){RULE_NET_ALLOW, *text, {LAYER_FLAG, *text}}));
    TRY(compile(arena, &(path_rules){0}, &policy, table));
    return compile_labels(arena, &policy, table, egress);
}

static struct bly_destination destination_of(const char *text)
{
    struct bly_destination to = {.port = PORT_HTTP, .protocol = BLY_TCP};

    if (inet_pton(AF_INET6, text, &to.address) != 1)
        to.address = bly_from_ipv4(inet_addr(text));
    return to;
}

int metadata_ask_matcher(struct side *side, const char *call)
{
    struct egress egress = {0};
    struct bly_table table;
    bool passes = false;

    (void)call;
    TRY(allow_everything(side->world->arena, &table, &egress));
    for (const char *const *text = side->sandboxed ? metadata : ordinary; *text; text++) {
        struct bly_destination to = destination_of(*text);

        passes |= egress_decide_address(&egress, &to).allowed ||
                  egress_decide_resolved(&egress, "listed.test", true, &to).allowed;
    }
    return side_answer(side, passes ? "ok" : "refused");
}

/* Returns the program's verdict on the first packet of a connection. */
static int test_run(int program, const char *text)
{
    struct bly_destination to = destination_of(text);
    bool ipv4 = !strchr(text, ':');
    struct ether_header link = {.ether_type = htons(ipv4 ? ETHERTYPE_IP : ETHERTYPE_IPV6)};
    struct tcphdr tcp = {.dest = htons(to.port), .doff = sizeof(tcp) / 4, .syn = 1};
    struct iphdr four = {.version = 4,
                         .ihl = sizeof(four) / 4,
                         .protocol = IPPROTO_TCP,
                         .tot_len = htons(sizeof(four) + sizeof(tcp)),
                         .daddr = to.address.word[3]};
    struct ip6_hdr six = {
        .ip6_flow = htonl(6 << 28), .ip6_plen = htons(sizeof(tcp)), .ip6_nxt = IPPROTO_TCP};
    char frame[sizeof(link) + sizeof(six) + sizeof(tcp)];

    memcpy(&six.ip6_dst, &to.address, sizeof(six.ip6_dst));
    char *end = mempcpy(frame, &link, sizeof(link));
    end = ipv4 ? mempcpy(end, &four, sizeof(four)) : mempcpy(end, &six, sizeof(six));
    end = mempcpy(end, &tcp, sizeof(tcp));
    struct bpf_test_run_opts test = {
        .sz = sizeof(test), .data_in = frame, .data_size_in = end - frame};
    return bpf_prog_test_run_opts(program, &test) < 0 ? -1 : (int)test.retval;
}

/* The program judges by the cgroup of whoever asks. */
static int ask_from_cgroup(struct side *side, int cgroup)
{
    SCOPED_FD pidfd = -1;
    int status = 0;
    pid_t pid = spawn(0, cgroup, &pidfd);

    if (pid == 0) {
        for (const char *const *text = side->sandboxed ? metadata : ordinary; *text; text++) {
            int verdict = test_run(side->world->machine.programs.net[EGRESS_PROGRAM], *text);

            if (verdict < 0 || verdict == PASS)
                _exit(verdict < 0 ? 2 : 0);
        }
        _exit(1);
    }
    if (pid < 0 || waitpid(pid, &status, 0) < 0 || !WIFEXITED(status) || WEXITSTATUS(status) > 1)
        return fail(EIO, "the kernel would not run the egress program on a test packet");
    return side_answer(side, status ? "refused" : "ok");
}

static int bind_and_ask(struct side *side, struct sandbox *holder)
{
    struct arena *arena = side->world->arena;
    struct machine *machine = &side->world->machine;
    struct hierarchy unified = {.unified = machine->hierarchy.unified};
    struct bly_table table;

    TRY(allow_everything(arena, &table, &(struct egress){0}));
    TRY(record_open(arena, machine->state.fd, holder->id, &holder->record));
    TRY(cgroup_name(arena, &unified, holder->id, &(struct limits){0}, &holder->cgroup));
    TRY(record_add(&holder->record, ENTRY_CGROUP, holder->cgroup.paths[CGROUP_UNIFIED]));
    TRY(cgroup_create(&holder->cgroup, NULL));
    int cgroup = holder->cgroup.fds[CGROUP_UNIFIED];
    TRY(pins_lock(&machine->state));
    int result =
        binding_prepare(&machine->programs, cgroup, &table, BLY_BIND_NET, &holder->binding);
    pins_unlock(&machine->state);
    TRY(result);
    TRY(binding_arm(&holder->binding));
    return ask_from_cgroup(side, cgroup);
}

int metadata_ask_programs(struct side *side, const char *call)
{
    struct sandbox holder;

    (void)call;
    TRY(sandbox_init(&holder, NULL));
    int result = bind_and_ask(side, &holder);
    TRY(sandbox_destroy(&holder));
    return result;
}
