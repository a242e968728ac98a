/* bailey-guest, which vm/terms.h describes. When a guest's process 1 ends, so does its machine. */
#include <termios.h>
#include <unistd.h>

#include "base/text.h"
#include "vm/guest/agent.h"
#include "vm/guest/save.h"
#include "vm/terms.h"

static int run_guest(void)
{
    static struct guest guest;
    struct guest_sandbox sandbox;

    TRY(guest_boot(&guest));
    TRY(guest_sandbox_start(&guest, &sandbox));
    return agent_run(&guest, &sandbox);
}

int main(int argc, char **argv)
{
    if (argc == 7 && text_is(argv[1], "save")) {
        if (guest_save(qemu_of_arguments(argv + 2), (int)strtol(argv[6], NULL, 10)) == 0)
            return 0;
        fputs(error_message(), stderr);
    } else if (getpid() == 1 && text_is(argv[argc - 1], "guest")) {
        run_guest();
        say("%s", error_message());
        tcdrain(STDERR_FILENO);
    } else {
        say(GUEST_PROGRAM " is run by bailey");
    }
    return 1;
}
