/* `bailey verify` tries each promise twice: without a sandbox, where it must work, and in one. */
#pragma once

#include <string.h>

#include "base/fd.h"
#include "enforce/machine.h"
#include "ipc/helper.h"
#include "policy/policy.h"

#define ANSWER_SIZE 32
#define SEGMENT_KEY "4242"

/* Fixtures and servers, in namespaces that have no way out. */
struct world {
    struct arena *arena;
    const struct caller *caller;
    struct machine machine;
    enum substrate_id substrate;
    const char *top, *probe, *certificate, *heard;
    struct helper servers;
    pid_t server_pid;
    bool ipv6;
};

/* One of the two: a copy of the files, and a probe program that waits for calls. */
struct side {
    struct world *world;
    bool sandboxed;
    const char *work; /* its current folder, which is granted for writing */
    int folder;       /* the same, opened */
    int listener;     /* the socket in it */
    struct helper process;
    char answer[ANSWER_SIZE];
};

/* What a probe needs of the host. Without it, the promise is not made there. */
enum need {
    NEED_NOTHING,
    NEED_LSM,
    NEED_BPF,
    NEED_ROOT,    /* and NEED_SOCKETS */
    NEED_SOCKETS, /* the host's can be reached */
    NEED_IPV6,
    NEED_LINUX, /* the host's or a guest's */
    NEED_HOST_KERNEL,
    NEED_PATH_RULES, /* BPF-LSM or Landlock */
};

struct probe {
    const char *boundary, *promise;
    const char *call;    /* must work without the sandbox, and not in it */
    const char *twin;    /* its allowed neighbour, which must work in it; or null */
    const char *answers; /* the only refusals that count, where others have other causes */
    enum need need;
    bool allowed; /* the promise is that `call` works in the sandbox too */
    /* In place of side_ask(). It leaves its result in the side's answer. */
    int (*attempt)(struct side *side, const char *call);
};

extern const struct probe probes[];
extern const size_t probe_count;

/* world.c. This process moves into the namespaces, and stays. */
int world_open(struct world *world);
int world_close(struct world *world);

/* fixtures.c */
int fixtures_make(struct side *side);
int fixtures_copy_program(const char *source, int folder, const char *name);

/* side.c. `flags` for `bailey run` end with null. */
int side_start(struct side *side, const char *const *flags);
void side_stop(struct side *side);
int side_answer(struct side *side, const char *answer);

/* The answer is "ended" if the probe program has. */
int side_ask(struct side *side, const char *call);

static inline bool side_succeeded(const struct side *side)
{
    return strcmp(side->answer, "ok") == 0;
}

/* metadata.c: neither sends anything. Without the sandbox they ask about ordinary addresses. */
int metadata_ask_matcher(struct side *side, const char *call);
int metadata_ask_programs(struct side *side, const char *call);
