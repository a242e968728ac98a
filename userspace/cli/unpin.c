/* `bailey unpin` */
#include <unistd.h>

#include "cli/json_output.h"
#include "cli/verbs.h"
#include "sandbox/sandbox.h"

int verb_unpin(struct options *options, const struct caller *caller)
{
    SCOPED(machine_close) struct machine machine = {0};

    if (!caller->privileged)
        return fail(EPERM, "only root has programs in the kernel; run it with sudo");
    TRY(machine_open(options->policy.arena, caller, &machine));
    TRY(sandboxes_sweep(&machine));
    int removed = machine.hierarchy.mount ? pins_remove(&machine.state, &machine.hierarchy) : 0;
    TRY(removed);
    if (options->json)
        return json_write(STDOUT_FILENO, json_pack("{si}", "removed", removed));
    puts(removed ? "Removed bailey's programs and maps." : "Nothing was pinned.");
    return 0;
}
