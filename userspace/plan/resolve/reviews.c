/* Hides pending reviews. A task that could write one would choose what `review apply` does. */
#include "base/text.h"
#include "plan/resolve/resolver.h"

static const char *usual_path(struct arena *arena, const struct caller *caller)
{
    if (caller_is_root(caller))
        return "/var/lib/bailey/reviews";
    return arena_printf(arena, "%s/.local/state/bailey/reviews", caller->home);
}

const char *review_store_path(struct arena *arena, const struct caller *caller)
{
    /* Under sudo the variable would be root's or the user's, depending on sudo's settings. */
    const char *state =
        caller->privileged && !caller_is_root(caller) ? NULL : getenv("XDG_STATE_HOME");

    if (state && *state == '/')
        return arena_printf(arena, "%s/bailey/reviews", state);
    return usual_path(arena, caller);
}

static int hide(struct resolver *resolver, const char *path, bool will_be_made)
{
    struct location location;

    /* If the path cannot be resolved, no review can be kept or read either. */
    if (locate(resolver->arena, path, NULL, &location) < 0)
        return 0;
    if (!resolved_shows(&resolver->out, location.path) && !resolver_may_change(resolver, &location))
        return 0;
    if (will_be_made || resolver_may_be_planted(resolver, location.path))
        TRY(resolver_make_if_missing(resolver, &location));
    int rule = resolver_derive(resolver, RULE_DENY, "baseline:reviews", "pending reviews");
    TRY(rule);
    return resolver_restrict(resolver, &location, BLY_DENY, rule);
}

int resolve_reviews(struct resolver *resolver, const struct request *request)
{
    bool grants = false;

    VEC_EACH (rule, &resolver->out.paths)
        grants |= rule->place == PLACE_GRANT;
    if (!grants)
        return 0;
    const char *chosen = review_store_path(resolver->arena, resolver->caller);
    const char *usual = usual_path(resolver->arena, resolver->caller);
    NEED(chosen && usual);
    TRY(hide(resolver, chosen, request->review));
    return text_is(chosen, usual) ? 0 : hide(resolver, usual, false);
}
