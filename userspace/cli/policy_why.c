/* `bailey policy why`: asks the same table, through the same matcher, as the kernel does. */
#include <unistd.h>

#include "base/event.h"
#include "base/text.h"
#include "cli/holds.h"
#include "cli/verbs.h"
#include "policy/address.h"
#include "policy/decide.h"
#include "policy/explain.h"
#include "sandbox/image.h"

struct answer {
    const char *operation, *target, *flag;
    struct bly_verdict verdict;
    struct ruling ruling; /* in place of the verdict, for a host name */
};

/* A name with no port is asked about as HTTPS, and a URL with no method as GET. */
static int ask_host(const struct plan *plan, const char *text, struct answer *answer)
{
    const char *space = strchr(text, ' ');
    const char *method = space ? arena_strndup(plan->arena, text, space - text) : "GET";
    struct url url;

    NEED(method);
    if (url_parse(space ? space + 1 : text, &url) < 0)
        return fail_within(-EINVAL, "'%s'", text);
    bool web = url.scheme == SCHEME_HTTP || url.scheme == SCHEME_HTTPS;
    uint16_t port = url_port(&url) ?: 443;

    if (url.wildcard || (!web && (space || *url.path)))
        return fail(EINVAL, "'%s' must be one host and port, or a method and a URL", text);
    answer->flag = "--allow";
    answer->target = text;
    if (text_is(url.name, "localhost"))
        answer->verdict = bly_allow(BLY_RULE_LOOPBACK);
    else if (web)
        answer->ruling = egress_decide_request(
            &plan->egress, &(struct egress_request){url.name, port, url.scheme == SCHEME_HTTPS,
                                                    method, *url.path == '/' ? url.path : "/"});
    else
        answer->ruling = egress_decide_connect(&plan->egress, url.name, port,
                                               url.scheme == SCHEME_UDP ? BLY_UDP : BLY_TCP);
    if (web)
        NEED(answer->target = arena_printf(plan->arena, "%s %.*s", method,
                                           (int)strcspn(space ? space + 1 : text, "?#"),
                                           space ? space + 1 : text));
    if (answer->ruling.rule)
        answer->verdict = (struct bly_verdict){BLY_RULE_DEFAULT, answer->ruling.allowed};
    return 0;
}

static int ask_connect(const struct plan *plan, const char *text, struct answer *answer)
{
    char target[DESTINATION_TEXT_SIZE];
    struct bly_destination to;

    TRY(destination_parse(text, &to));
    destination_format(&to, target);
    NEED(answer->target = arena_strdup(plan->arena, target));
    answer->flag = "--allow";
    answer->verdict = bly_is_loopback(&to.address) ? bly_allow(BLY_RULE_LOOPBACK)
                                                   : bly_decide_net(&plan->table, &to);
    return 0;
}

static int ask_path(const struct plan *plan, const char *text, enum bly_effect wanted,
                    struct answer *answer)
{
    if (!text)
        return fail(ENOENT, "no program of that name is on PATH; for a file here, write ./NAME");
    TRY(resolve_target(plan->arena, &plan->resolved, plan->caller, text, &answer->target));
    answer->flag = explain_flag(wanted);
    answer->verdict = decide_path(&plan->table, answer->target, wanted);
    if (answer->verdict.allowed &&
        resolved_hides(&plan->resolved, answer->target, wanted == BLY_WRITE))
        answer->verdict = bly_deny(BLY_RULE_DEFAULT);
    return 0;
}

static int ask(struct policy *policy, const struct caller *caller, const char *text,
               struct answer *answer)
{
    /* A program's name is asked about as `bailey run` would take it. */
    bool by_name = text_is(answer->operation, "exec") && !strchr(text, '/');
    struct request request = {.command = by_name ? text : NULL};
    struct plan plan;

    TRY(image_prepare(policy, caller, &request.image));
    TRY(plan_compile(policy, caller, &request, &plan));
    if (text_is(answer->operation, "connect"))
        return (host_rule_is(text) ? ask_host : ask_connect)(&plan, text, answer);
    if (text_is(answer->operation, "exec"))
        return ask_path(&plan, by_name ? plan.resolved.program : text, BLY_EXEC, answer);
    return ask_path(&plan, text, text_is(answer->operation, "read") ? BLY_READ : BLY_WRITE, answer);
}

int verb_policy_why(struct options *options, const struct caller *caller)
{
    struct policy *policy = &options->policy;
    struct answer answer = {.operation = options->words[0]};
    const char *remedy = NULL;

    if (options->word_count != 2 || !*options->words[1] ||
        !text_has_word("read write exec connect", ' ', answer.operation))
        return fail(EINVAL, "why needs read, write, exec or connect, and then a target");
    TRY(options_load_policy(options));
    TRY(ask(policy, caller, options->words[1], &answer));

    unsigned number = answer.verdict.rule;
    const char *rule = answer.ruling.rule ?: explain_rule(policy, number);
    const char *verdict = verdict_name(answer.verdict.allowed ? VERDICT_ALLOW : VERDICT_DENY);
    if (!answer.verdict.allowed)
        NEED(remedy =
                 answer.ruling.remedy
                     ?: explain_remedy(policy->arena, policy, number, answer.flag, answer.target));
    if (options->json) {
        TRY(json_write(STDOUT_FILENO,
                       json_pack("{ss ss so so so*}", "verdict", verdict, "operation",
                                 answer.operation, "target", json_text(answer.target), "rule",
                                 json_text(rule), "remedy", json_text(remedy))));
    } else {
        print_line(stdout, "%s: %s %s (%s)", verdict, answer.operation, answer.target, rule);
        if (remedy)
            print_line(stdout, "remedy: %s", remedy);
    }
    return !answer.verdict.allowed;
}
