/*
 * Hides what bailey keeps for its caller. A task that could write a review would choose what
 * `review apply` does, and one that could write another's home or snapshot would choose what runs
 * there.
 */
#include "base/text.h"
#include "plan/resolve/resolver.h"

static const char *usual_path(struct arena *arena, const struct caller *caller, const char *name)
{
    if (caller_is_root(caller))
        return path_join(arena, "/var/lib/bailey", name);
    return arena_printf(arena, "%s/.local/state/bailey/%s", caller->home, name);
}

static const char *store_path(struct arena *arena, const struct caller *caller, const char *name)
{
    /* Under sudo the variable would be root's or the user's, depending on sudo's settings. */
    const char *state =
        caller->privileged && !caller_is_root(caller) ? NULL : getenv("XDG_STATE_HOME");

    if (state && *state == '/')
        return arena_printf(arena, "%s/bailey/%s", state, name);
    return usual_path(arena, caller, name);
}

const char *review_store_path(struct arena *arena, const struct caller *caller)
{
    return store_path(arena, caller, "reviews");
}

const char *snapshot_store_path(struct arena *arena, const struct caller *caller)
{
    return store_path(arena, caller, "snapshots");
}

const char *home_store_path(struct arena *arena, const struct caller *caller)
{
    return store_path(arena, caller, "homes");
}

struct store_kind {
    const char *name, *label, *text;
    bool will_be_made;
};

static int hide(struct resolver *resolver, const struct store_kind *store, const char *path,
                bool will_be_made)
{
    struct location location;

    /* If the path cannot be resolved, nothing can be kept or read there either. */
    if (locate(resolver->arena, path, NULL, &location) < 0)
        return 0;
    if (!resolved_shows(&resolver->out, location.path) && !resolver_may_change(resolver, &location))
        return 0;
    if (will_be_made || resolver_may_be_planted(resolver, location.path))
        TRY(resolver_make_if_missing(resolver, &location));
    int rule = resolver_derive(resolver, RULE_DENY, store->label, store->text);
    TRY(rule);
    return resolver_restrict(resolver, &location, BLY_DENY, rule);
}

int resolve_stores(struct resolver *resolver, const struct request *request)
{
    const struct store_kind stores[] = {
        {"reviews", "baseline:reviews", "pending reviews", request->review},
        {"homes", "baseline:homes", "lasting homes", resolver->out.lasting.name},
        {"snapshots", "baseline:snapshots", "snapshots", false},
    };
    bool grants = false;

    VEC_EACH (rule, &resolver->out.paths)
        grants |= rule->place == PLACE_GRANT;
    if (!grants)
        return 0;
    ARRAY_EACH (store, stores) {
        const char *chosen = store_path(resolver->arena, resolver->caller, store->name);
        const char *usual = usual_path(resolver->arena, resolver->caller, store->name);

        NEED(chosen && usual);
        TRY(hide(resolver, store, chosen, store->will_be_made));
        if (!text_is(chosen, usual))
            TRY(hide(resolver, store, usual, false));
    }
    return 0;
}
