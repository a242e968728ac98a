/* The calls of bailey-probe without its TLS library, which is slow to load, and with one more. */
#include <bpf/bpf.h>
#include <errno.h>
#include <stdlib.h>

#include "probe/calls.h"

#define EGRESS_PROGRAM 3 /* the descriptor that `bound` passes on */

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

static long perform(const char *operation, char **words)
{
    OPERATION("frame", test_frame(words[0]));
    return probe_call(operation, words);
}

int main(void)
{
    return probe_answer(perform);
}
