/*
 * bailey-probe: what `bailey verify` runs inside a sandbox and out, and the servers that it asks.
 */
#include <signal.h>

#include "base/text.h"
#include "probe/calls.h"

int main(int argc, char **argv)
{
    signal(SIGPIPE, SIG_IGN);
    if (argc == 1)
        return probe_answer(probe_client);
    if (argc > 4 && text_is(argv[1], "serve") && probe_serve(argv + 2) == 0)
        return 0;
    say("bailey-probe could not serve; it is for 'bailey verify' to run");
    return 1;
}
