/* `bailey policy check` */
#include <unistd.h>

#include "author/lint.h"
#include "base/event.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/policy_findings.h"
#include "cli/rule_status.h"
#include "cli/verbs.h"
#include "enforce/machine.h"
#include "image/image.h"
#include "policy/digest.h"

int verb_policy_check(struct options *options, const struct caller *caller)
{
    struct policy *policy = &options->policy;
    SCOPED(machine_close) struct machine machine = {0};
    char digest[POLICY_DIGEST_SIZE];
    struct request request = {0};
    findings warnings = {0};
    struct plan plan;

    TRY(options_load_named_policy(options));
    TRY(image_prepare(policy, caller, &request.image));
    TRY(plan_compile(policy, caller, &request, &plan));
    TRY(machine_open(policy->arena, caller, &machine));
    TRY(machine_probe(policy->arena, &machine));
    TRY(plan_for_host(&plan, &machine.host));
    TRY(plan_accept(&plan));
    TRY(policy_digest(policy, digest));
    TRY(policy_lint(&plan, &warnings));

    if (options->json)
        return json_write(STDOUT_FILENO, json_pack("{sb ss so so}", "valid", true, "policy_hash",
                                                   digest, "rules", rule_statuses_to_json(&plan),
                                                   "warnings", findings_to_json(&warnings)));
    printf("The policy is valid: %s\n", digest);
    rule_statuses_print(&plan, true);
    fflush(stdout);
    findings_print(stderr, "warning: ", &warnings);
    return 0;
}
