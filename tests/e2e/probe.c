/* The calls of bailey-probe without its TLS library, which is slow to load, and with some more. */
#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>

#include "probe/calls.h"

#define EGRESS_PROGRAM 3 /* the descriptor that `bound` passes on */
#define FILLER 1         /* the root cgroup, which never goes */

/* Asks the egress program about a frame, in hexadecimal. Nothing is sent. */
static long test_frame(const char *hex)
{
    unsigned char frame[256];
    size_t size = 0;

    for (; hex[0] && hex[1] && size < sizeof(frame); hex += 2)
        frame[size++] = strtol((char[]){hex[0], hex[1], 0}, NULL, 16);
    LIBBPF_OPTS(bpf_test_run_opts, test, .data_in = frame, .data_size_in = size);
    if (bpf_prog_test_run_opts(EGRESS_PROGRAM, &test) < 0)
        return -1;
    errno = EHOSTUNREACH;
    return test.retval == 1 ? 0 : -1;
}

/* Takes every free slot in the pinned map of owners, and fails as the first one past them does. */
static long fill_map(const char *path)
{
    int map = bpf_obj_get(path);

    for (uint32_t slot = 0;; slot++)
        if (bpf_map_update_elem(map, &slot, &(uint64_t){FILLER}, BPF_NOEXIST) < 0 &&
            errno != EEXIST)
            return -1;
}

static long drain_map(const char *path)
{
    int map = bpf_obj_get(path);
    uint64_t owner;

    for (uint32_t slot = 0; bpf_map_lookup_elem(map, &slot, &owner) == 0; slot++)
        if (owner == FILLER && bpf_map_delete_elem(map, &slot) < 0)
            return -1;
    return 0;
}

static long perform(const char *operation, char **words)
{
    OPERATION("frame", test_frame(words[0]));
    OPERATION("fill-map", fill_map(words[0]));
    OPERATION("drain-map", drain_map(words[0]));
    return probe_call(operation, words);
}

int main(void)
{
    return probe_answer(perform);
}
