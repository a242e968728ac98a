/* A log, through to the policy that is learned from it, which never opens metadata or a key. */
#include "author/audit_log.h"
#include "author/cover.h"
#include "author/print.h"
#include "author/propose.h"
#include "author/sensitive.h"
#include "fuzz.h"

static void check_rules(const struct policy *policy, const struct caller *caller)
{
    claims all = {0};

    REQUIRE(claims_read(policy, caller, &all) == 0);
    VEC_EACH (claim, &all) {
        const struct rule *rule = claim->rule;

        if (rule->kind != RULE_NET_ALLOW)
            REQUIRE(rule->kind == RULE_DENY || (rule->text[1] && !path_is_credential(rule->text)));
        else if (claim->names_host)
            REQUIRE(!claim->host.url.wildcard);
        else
            REQUIRE(claim->address.prefix == 128 && !bly_is_metadata(&claim->address.network));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const struct caller caller = {.home = "/home/user", .cwd = "/home/user/project"};
    SCOPED_ARENA arena = {0};
    SCOPED(observations_close) struct observations observations = {.arena = &arena};
    struct audit_log log = {.wanted = (const char *[AUDIT_FIELDS]){0}};
    struct policy policy = {.arena = &arena};
    FILE *stream = size ? fmemopen((void *)data, size, "r") : NULL;
    strings notes = {0};
    struct blob text;

    if (!stream)
        return 0;
    if (audit_log_read(&log, stream, &observations) == 0) {
        REQUIRE(propose(&observations, &(struct live_run){0}, &caller, &policy, &notes) == 0);
        check_rules(&policy, &caller);
        REQUIRE(policy_print(&policy, &notes, false, &text) == 0);
    }
    fclose(stream);
    return 0;
}
