/*
 * Derives the mounts from the table. Each path where rights may change is a point. Going through
 * the points from the root down, one gets a mount if the mount around it would give it other
 * rights than the table does.
 */
#include <sys/stat.h>

#include "base/path.h"
#include "base/text.h"
#include "plan/plan.h"
#include "policy/compile/compile.h"
#include "policy/compile/decide.h"

struct planner {
    struct plan *plan;
    struct bly_table table;
    bool restricts; /* mounts hold the table's deny and readonly rules */
    path_rules points;
    VEC(size_t) around; /* the mounts that hold the current point, outermost first */
};

static const struct mount root_mount = {.kind = MOUNT_SHELL, .path = "/"};

const struct mount *plan_mount_over(const struct plan *plan, const char *path)
{
    const struct mount *found = &root_mount;

    VEC_EACH (mount, &plan->mounts)
        if (mount->kind != MOUNT_FOLDER && path_within(path, mount->path) &&
            path_within(mount->path, found->path))
            found = mount;
    return found;
}

bool plan_has_private(const struct plan *plan, const char *path)
{
    const struct mount *mount = plan_mount_over(plan, path);

    return mount->kind == MOUNT_SCRATCH && !mount->source && text_is(mount->path, path);
}

static const struct mount *mount_around(struct planner *planner, const char *path)
{
    for (; planner->around.count; planner->around.count--) {
        size_t index = planner->around.at[planner->around.count - 1];

        if (path_within(path, planner->plan->mounts.at[index].path))
            return &planner->plan->mounts.at[index];
    }
    return &root_mount;
}

static int add_mount(struct planner *planner, struct mount mount)
{
    struct plan *plan = planner->plan;

    TRY(VEC_PUSH(plan->arena, &planner->around, plan->mounts.count));
    return VEC_PUSH(plan->arena, &plan->mounts, mount);
}

/* Whether renaming this folder would carry something out from under a rule. */
static bool must_stay(const struct bly_table *table, const char *path)
{
    struct path_walk walk = walk_begin(table);
    uint16_t state_above = BLY_STATE_DEAD;

    for (size_t length; (length = path_next(&path)); path += length) {
        state_above = walk.match.state;
        walk_name(&walk, path, length);
    }
    struct bly_match match = walk_result(&walk);
    struct bly_end end;
    bly_end_of(&match, &end);
    return end.guard || (end.pattern_guard && end.state != state_above);
}

/* With BPF-LSM, mounts give what the grants give, and the programs take away. */
static bool allows(const struct planner *planner, const struct bly_match *match,
                   enum bly_effect wanted)
{
    return planner->restricts ? bly_decide(match, wanted).allowed : match->found.rule[wanted];
}

/* Where the host has what is mounted, if that is not at the same path. */
static int find_source(const struct plan *plan, const struct path_rule *point,
                       const struct mount *around, struct mount *mount)
{
    if (point->source && (point->view ? mount->write : around->in_view)) {
        mount->source = point->source;
        mount->in_view = true;
        /* Git touches the objects that it borrows, which BPF-LSM would report each time. */
        mount->write &= point->view || text_is(point->source, point->path);
    } else if (point->place == PLACE_IMAGE) {
        NEED(mount->source =
                 arena_printf(plan->arena, "%s%s", plan->resolved.image.root, mount->path));
    } else if (around->source && (point->place == PLACE_NONE || around->in_view)) {
        NEED(mount->source = arena_printf(plan->arena, "%s%s", around->source,
                                          mount->path + strlen(around->path)));
        mount->in_view = around->in_view;
    }
    return 0;
}

/* Returns whether the mount is needed, given that `around` shows the same files. */
static bool settle_rights(const struct planner *planner, const struct path_rule *point,
                          const struct mount *around, struct mount *mount)
{
    /* A noexec mount would refuse first, and leave no event. */
    if (plan_has_lsm(planner->plan))
        mount->load = mount->exec = true;
    mount->exec |= point->loader && mount->load;
    if (around->kind != mount->kind || mount->write != around->write ||
        mount->load != around->load || mount->exec != around->exec)
        return true;
    /* A mount point cannot be renamed. */
    return planner->restricts && around->write && S_ISDIR(mount->type) &&
           must_stay(&planner->table, mount->path);
}

static int plan_layers_point(struct planner *planner, const struct path_rule *point,
                             const struct mount *around, struct mount mount)
{
    mount.kind = MOUNT_LAYERS;
    if (settle_rights(planner, point, around, &mount) ||
        (point->pinned && (around->write || point->place == PLACE_LAYERS)))
        return add_mount(planner, mount);
    mount.kind = MOUNT_FOLDER;
    return point->place == PLACE_LAYERS
               ? VEC_PUSH(planner->plan->arena, &planner->plan->mounts, mount)
               : 0;
}

static int plan_host_point(struct planner *planner, const struct path_rule *point,
                           const struct mount *around, struct mount mount)
{
    struct plan *plan = planner->plan;

    mount.kind = MOUNT_HOST;
    TRY(find_source(plan, point, around, &mount));
    bool replaces = mount.source && mount.source == point->source;
    if (replaces && point->view)
        TRY(VEC_PUSH(plan->arena, &plan->git_views, mount.path));
    const struct rule *rule = policy_rule(plan->policy, point->rule);
    bool is_setting = rule && rule->kind == RULE_SYSTEM_FILES;
    mount.idmap = caller_is_root(plan->caller) && !is_setting &&
                  ((mount.source && !mount.in_view) || !is_system_path(mount.path));
    mount.may_copy = is_setting && S_ISREG(mount.type) && around == &root_mount && !mount.write;
    bool needed = settle_rights(planner, point, around, &mount) || replaces ||
                  (mount.idmap != around->idmap && point->place != PLACE_NONE);
    return needed ? add_mount(planner, mount) : 0;
}

static int plan_private_point(struct planner *planner, const struct path_rule *point,
                              const struct mount *around, struct mount mount)
{
    static const enum mount_kind kinds[] = {
        [PLACE_SCRATCH] = MOUNT_SCRATCH,   [PLACE_SHELL] = MOUNT_SHELL, [PLACE_PROC] = MOUNT_PROC,
        [PLACE_DEVPTS] = MOUNT_DEVPTS,     [PLACE_FILE] = MOUNT_FILE,   [PLACE_LINK] = MOUNT_LINK,
        [PLACE_SHADOWED] = MOUNT_SHADOWED,
    };
    const struct resolved *resolved = &planner->plan->resolved;

    if (point->place != PLACE_NONE) {
        mount.kind = kinds[point->place];
        mount.write |= mount.kind == MOUNT_SHADOWED;
        mount.store = point->store;
        mount.late = point->late;
        mount.in_host |=
            mount.in_layers && mount.kind == MOUNT_FILE && around->write && !mount.write;
        if (mount.kind == MOUNT_SCRATCH && text_is(mount.path, resolved->home)) {
            mount.source = resolved->lasting.files;
            mount.idmap = mount.source && caller_is_root(planner->plan->caller);
        }
        return add_mount(planner, mount);
    }
    if (around->kind != MOUNT_SCRATCH || around->exec || !mount.exec || point->type)
        return 0;
    mount.kind = MOUNT_SUBDIR;
    mount.type = S_IFDIR;
    return add_mount(planner, mount);
}

static bool restricts_by(const struct plan *plan, struct bly_verdict verdict, enum rule_kind *kind)
{
    const struct rule *rule = verdict.allowed ? NULL : policy_rule(plan->policy, verdict.rule);

    *kind = rule ? rule->kind : RULE_READ;
    return rule;
}

/* Returns 1 if the path is hidden, and not just denied. */
static int note_restriction(struct planner *planner, const struct bly_match *match,
                            const char *path)
{
    struct plan *plan = planner->plan;
    enum rule_kind kind;

    if (restricts_by(plan, bly_decide(match, BLY_WRITE), &kind) &&
        resolved_shows(&plan->resolved, path))
        TRY(VEC_PUSH(plan->arena, &plan->fixed, path));
    if (restricts_by(plan, bly_decide(match, BLY_READ), &kind) &&
        resolved_shows(&plan->resolved, path))
        TRY(VEC_PUSH(plan->arena, &plan->denied, path));
    return kind == RULE_HIDE;
}

/* The host's objects have another path in a view, where a rule on their own would not reach. */
static bool shows_denied(const struct planner *planner, const struct path_rule *point)
{
    SCOPED_ARENA scratch = {0};
    const char *packs =
        point->source && !point->view ? path_join(&scratch, point->source, "pack") : "";

    return !packs || (*packs && !decide_path(&planner->table, packs, BLY_READ).allowed);
}

static int plan_point(struct planner *planner, const struct path_rule *point)
{
    const struct mount *around = mount_around(planner, point->path);
    struct path_walk walk = walk_path(&planner->table, point->path);
    struct bly_match match = walk_result(&walk);
    struct mount mount = {
        .path = point->path,
        .content = point->content,
        .size = point->size,
        .type = point->type,
        .rule = point->rule,
        .in_host = around->kind == MOUNT_HOST || around->kind == MOUNT_PROC,
        .in_layers = around->kind == MOUNT_LAYERS,
        .in_home = around->kind == MOUNT_SUBDIR ? around->in_home
                                                : around->kind == MOUNT_SCRATCH && around->source,
        .write = allows(planner, &match, BLY_WRITE),
        .load = allows(planner, &match, BLY_MAP),
        .exec = allows(planner, &match, BLY_EXEC),
    };
    bool of_layers =
        point->place == PLACE_LAYERS || (mount.in_layers && point->place == PLACE_NONE);
    bool of_host =
        mount.in_host || place_is_host(point->place) || point->place == PLACE_IMAGE || of_layers;

    if (around->kind == MOUNT_MASK || around->kind == MOUNT_LINK ||
        (point->source && !point->view && !around->in_view && !text_is(point->source, point->path)))
        return 0;
    int hidden = of_host ? note_restriction(planner, &match, point->path) : 0;
    TRY(hidden);
    /* As in a private folder, one where programs may run is made beforehand. */
    if (of_layers && !point->type && mount.exec && !around->exec && around->write)
        mount.type = S_IFDIR;
    if (of_host && !mount.type)
        return 0;
    bool masked = planner->restricts && (of_host || point->place != PLACE_NONE) &&
                  (point->hidden || !bly_decide(&match, BLY_READ).allowed);
    if ((masked || hidden || shows_denied(planner, point)) && !S_ISLNK(point->type) &&
        point->place != PLACE_SHELL) {
        mount.kind = MOUNT_MASK;
        mount.readable = hidden;
        mount.write = mount.load = mount.exec = false;
        return add_mount(planner, mount);
    }
    if (!of_host || point->place == PLACE_FILE || point->covers)
        return plan_private_point(planner, point, around, mount);
    if (around->kind == MOUNT_PROC || (S_ISLNK(point->type) && (mount.write || !around->write)))
        return 0;
    return (of_layers ? plan_layers_point : plan_host_point)(planner, point, around, mount);
}

/*
 * The folders above a protected path are points too, since they may have to be pinned. So are those
 * above a grant, with `of_grants`: moved within the layers, it would come under their rules.
 */
static int add_ancestors(struct planner *planner, bool of_grants)
{
    struct plan *plan = planner->plan;
    size_t count = planner->points.count;
    const char *previous = "/";

    path_rules_sort(&planner->points);
    for (size_t i = 0; i < count; i++) {
        const struct path_rule point = planner->points.at[i];

        if (!(of_grants ? place_is_host(point.place) : point.place == PLACE_NONE) || !point.type)
            continue;
        for (const char *path = point.path;;) {
            NEED(path = path_parent(plan->arena, path));
            if (path_within(previous, path))
                break;
            TRY(VEC_PUSH(plan->arena, &planner->points,
                         (struct path_rule){.path = path, .type = S_IFDIR, .pinned = of_grants}));
        }
        previous = point.path;
    }
    return 0;
}

/* BPF-LSM needs no list of what patterns match, but git does, and so does hiding. */
static bool needs_matches(const struct plan *plan)
{
    VEC_EACH (rule, &plan->policy->rules)
        if (rule->kind == RULE_HIDE)
            return true;
    return plan->resolved.git.views.count || plan->resolved.git.reviewed.count;
}

static int gather_points(struct planner *planner)
{
    struct plan *plan = planner->plan;

    TRY(VEC_RESERVE(plan->arena, &planner->points, plan->resolved.paths.count));
    VEC_EACH (rule, &plan->resolved.paths)
        if (!rule->pattern)
            TRY(VEC_PUSH(plan->arena, &planner->points, *rule));
    if (planner->restricts || needs_matches(plan)) {
        ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
        TRY(resolve_masks(plan->arena, &plan->resolved, &planner->table,
                          planner->restricts && plan->host->landlock < LANDLOCK_ABI_SOCKETS,
                          &planner->points));
    }
    if (planner->restricts)
        TRY(add_ancestors(planner, false));
    if (plan->resolved.image.writable || plan->resolved.image.restores)
        TRY(add_ancestors(planner, true));
    path_rules_sort(&planner->points);
    return 0;
}

/* Joins the points on one path. The first has the place, if any has. */
static struct path_rule take_point(const path_rules *points, size_t *index)
{
    struct path_rule point = points->at[*index];

    for (; *index < points->count && text_is(points->at[*index].path, point.path); ++*index) {
        const struct path_rule *other = &points->at[*index];

        point.loader |= other->loader;
        point.source = other->view ? other->source : point.source ?: other->source;
        point.view |= other->view;
        point.hidden |= other->hidden;
        point.covers |= other->covers;
        point.pinned |= other->pinned;
        point.place = other->covers ? other->place : point.place;
        point.type = point.type ?: other->type;
    }
    return point;
}

/*
 * In audit mode the kernel programs let through what the user's rules refuse, and such a rule
 * can hide one of the baseline's on the same path. So mounts hold the baseline's too.
 */
static int keep_baseline_restrictions(struct planner *planner)
{
    struct plan *plan = planner->plan;
    uint16_t first = policy_first_baseline_rule(plan->policy);
    path_rules kept = {0};

    VEC_EACH (rule, &plan->resolved.paths)
        if (!(rule->effects & EFFECTS_RESTRICT) || rule->rule >= first)
            TRY(VEC_PUSH(plan->arena, &kept, *rule));
    planner->restricts = true;
    return compile(plan->arena, &kept, NULL, &planner->table);
}

int plan_mounts(struct plan *plan)
{
    struct planner planner = {
        .plan = plan, .table = plan->table, .restricts = !plan->host->bpf_lsm};

    if (plan_has_lsm(plan) && policy_audits(plan->policy))
        TRY(keep_baseline_restrictions(&planner));
    TRY(gather_points(&planner));
    TRY(VEC_RESERVE(plan->arena, &plan->mounts, planner.points.count));
    for (size_t index = 0; index < planner.points.count;) {
        struct path_rule point = take_point(&planner.points, &index);

        if (!text_is(point.path, "/") || point.place == PLACE_LAYERS)
            TRY(plan_point(&planner, &point));
    }
    return 0;
}
