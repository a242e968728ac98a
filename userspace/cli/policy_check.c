/* `bailey policy check` */
#include <unistd.h>

#include "base/event.h"
#include "base/text.h"
#include "cli/holds.h"
#include "cli/verbs.h"
#include "enforce/machine.h"
#include "policy/digest.h"
#include "sandbox/image.h"

int verb_policy_check(struct options *options, const struct caller *caller)
{
    struct policy *policy = &options->policy;
    SCOPED(machine_close) struct machine machine = {0};
    char digest[POLICY_DIGEST_SIZE];
    struct request request = {0};
    struct plan plan;

    for (char **file = options->words; *file; file++)
        TRY(VEC_PUSH(policy->arena, &options->files, *file));
    TRY(options_load_policy(options));
    if (!policy->files.count && !policy->written_rules)
        return fail(EINVAL, "check needs a policy, as in: bailey policy check -p policy.yaml");
    TRY(image_prepare(policy, caller, &request.image));
    TRY(plan_compile(policy, caller, &request, &plan));
    TRY(machine_open(policy->arena, caller, &machine));
    TRY(machine_probe(policy->arena, &machine));
    TRY(plan_for_host(&plan, &machine.host));
    TRY(plan_accept(&plan));
    TRY(policy_digest(policy, digest));

    if (options->json)
        return json_write(STDOUT_FILENO, json_pack("{sb ss so}", "valid", true, "policy_hash",
                                                   digest, "rules", holds_to_json(&plan)));
    printf("The policy is valid: %s\n", digest);
    holds_print(&plan, true);
    return 0;
}
