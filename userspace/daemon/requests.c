/* The warden's table of requests. */
#include "base/text.h"
#include "daemon/catalog.h"
#include "daemon/pool.h"
#include "daemon/watch.h"

static int check_room(const struct agent *agent, uid_t uid)
{
    const struct settings *settings = &agent->settings;
    size_t own = pools_waiting(agent, uid), all = pools_waiting(agent, 0);

    LIST_EACH (member, &agent->members) {
        own += member->phase == PHASE_CLAIMED && member->owner == uid;
        all += member->phase == PHASE_CLAIMED;
    }
    if (!agent_trusts(agent, uid) && own >= settings->quota)
        return fail(EDQUOT, "your quota of %zu sandboxes is used up; remove one with bailey rm",
                    (size_t)settings->quota);
    if (all >= settings->sandboxes_max)
        return fail(EDQUOT, "the agent has its limit of %zu sandboxes",
                    (size_t)settings->sandboxes_max);
    return 0;
}

static int serve_claim(struct agent *agent, uid_t uid, const json_t *request, int *channel)
{
    if (check_room(agent, uid) < 0) {
        members_catch_up(agent, uid);
        TRY(check_room(agent, uid));
    }
    return pool_claim(agent, uid, request, channel);
}

static int serve_attach(struct agent *agent, uid_t uid, const json_t *request, int *channel)
{
    struct member *member;

    TRY(member_find(agent, uid, json_member(request, "sandbox"), &member));
    return member_hand(member, json_pack("{ss}", "op", "attach"), *channel);
}

static int serve_update(struct agent *agent, uid_t uid, const json_t *request, int *channel)
{
    json_t *add = json_object_get(request, "add"), *policy = json_object_get(request, "policy");
    json_auto_t *wanted = json_is_object(policy) ? json_copy(policy) : NULL;
    json_auto_t *template = NULL;
    struct member *member;

    TRY(member_find(agent, uid, json_member(request, "sandbox"), &member));
    if (!wanted == (json_array_size(add) == 0))
        return fail(EINVAL, "an update needs either a policy or rules to add");
    if (!wanted) {
        TRY(catalog_check_additions(agent, uid, add));
        return member_hand(member, json_pack("{ss sO}", "op", "update", "add", add), *channel);
    }
    if (!text_is(json_member(wanted, "name") ?: member->policy, member->policy))
        return fail(EINVAL, "the sandbox was made from the policy %s, and stays with it",
                    member->policy);
    NEED(json_object_set_new(wanted, "name", json_string(member->policy)) == 0);
    TRY(catalog_template(agent, uid, wanted, &template));
    return member_hand(
        member, json_pack("{ss sO}", "op", "update", "lines", json_object_get(template, "lines")),
        *channel);
}

static int serve_list(struct agent *agent, uid_t uid, const json_t *request, int *channel)
{
    json_auto_t *list = json_array();

    (void)request;
    members_catch_up(agent, uid);
    LIST_EACH (member, &agent->members)
        if (member_is_visible(member, uid) && member->phase == PHASE_CLAIMED && member->description)
            NEED(json_object_set_new(member->description, "state", json_string(member->state)) ==
                     0 &&
                 json_array_append(list, member->description) == 0);
    return packet_send(*channel, json_pack("{sO}", "sandboxes", list), NULL, 0);
}

int agent_serve(struct agent *agent, uid_t uid, const json_t *request, int *channel)
{
    static const struct {
        const char *op;
        int (*serve)(struct agent *agent, uid_t uid, const json_t *request, int *channel);
    } requests[] = {
        {"claim", serve_claim}, {"attach", serve_attach}, {"update", serve_update},
        {"list", serve_list},   {"watch", watcher_add},
    };
    const char *op = json_member(request, "op") ?: "";

    ARRAY_EACH (known, requests)
        if (text_is(op, known->op))
            return known->serve(agent, uid, request, channel);
    return fail(ENOSYS, "the agent does not know that request");
}

int agent_serve_web(struct agent *agent, const json_t *request, int channel)
{
    const char *op = json_member(request, "op") ?: "";
    SCOPED_FREE char *text = NULL;

    if (text_is(op, "metrics")) {
        members_catch_up(agent, 0);
        TRY(metrics_render(agent, &text));
    }
    if (text_is(op, "readyz") && !agent->open)
        return fail(EAGAIN, "the sandboxes of the last agent are being adopted");
    /* The cause is in the agent's log, since this port has no idea who asks. */
    if (text_is(op, "readyz") && pools_check_ready(agent) < 0)
        return fail(EAGAIN, "a pool that --warm names has yet to make a sandbox");
    return packet_send(channel, json_pack("{ss*}", "text", text), NULL, 0);
}
