/* `bailey policy diff` */
#include <unistd.h>

#include "author/compare.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/policy_findings.h"
#include "cli/verbs.h"
#include "policy/compile/compile.h"
#include "policy/merge.h"

static int load(struct arena *arena, const char *path, struct policy *policy)
{
    *policy = (struct policy){.arena = arena};
    TRY(policy_merge_file(policy, path));
    TRY(policy_merge_baseline(policy));
    return compile_names(arena, policy, &(struct egress){0});
}

int verb_policy_diff(struct options *options, const struct caller *caller)
{
    struct policy old, next;
    findings changes = {0};
    bool widened = false;

    if (options->word_count != 2)
        return fail(EINVAL, "diff needs two policy files, the old and then the new");
    TRY(load(options->policy.arena, options->words[0], &old));
    TRY(load(options->policy.arena, options->words[1], &next));
    TRY(policy_compare(&old, &next, caller, options->author.containers, &changes));
    VEC_EACH (change, &changes)
        widened |= text_is(change->kind, CHANGE_WIDENED);
    if (options->json) {
        TRY(json_write(STDOUT_FILENO, json_pack("{sb so}", "widened", widened, "changes",
                                                findings_to_json(&changes))));
        return widened;
    }
    findings_print(stdout, "", &changes);
    if (!widened)
        puts("The new policy allows nothing more.");
    return widened;
}
