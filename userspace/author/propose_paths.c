/*
 * File and exec rules. A name that is made or removed needs its folder, so most temporary names
 * never reach a rule. The caller's folder is granted whole, since a run works there only if it is,
 * and since looking at a file's name or time leaves no event. What was not used of it is denied.
 */
#include <ctype.h>
#include <limits.h>

#include "author/proposer.h"
#include "author/sensitive.h"
#include "base/path.h"
#include "base/text.h"
#include "policy/compile/decide.h"

#define SIBLINGS_MAX 2 /* more are joined into their folder */
#define GRANTS_MAX 12  /* of one kind; beyond that, folders replace the deepest */
/* The most entries of the caller's folder in one list. Beyond that, only folders are named. */
#define ENTRIES_MAX 32
#define CREDENTIALS_MAX 8

struct paths {
    struct proposer *proposer;
    struct arena *arena;
    const char *cwd;
    strings reads, writes, runs;
    strings private_runs;  /* the sandbox's own folders, which cover no grant below them */
    strings used, changed; /* entries of the caller's folder */
    strings credentials;
    bool caches_bytecode;
};

static bool is_live(const struct paths *paths)
{
    return paths->proposer->observations->live;
}

/* The innermost scope that holds `path`, or null. */
static const char *scope_of(const struct paths *paths, const char *path, bool writing)
{
    const char *found = NULL;

    VEC_EACH (scope, &paths->proposer->run->scopes)
        if (path_within(path, scope->path) && scope->writable >= writing &&
            (!found || path_within(scope->path, found)))
            found = scope->path;
    return found;
}

static bool is_broad(const struct paths *paths, const char *path)
{
    return path_is_broad(path, paths->proposer->caller);
}

static bool is_fit(const char *path)
{
    return *path == '/' && strlen(path) < PATH_MAX && !strstr(path, "//") &&
           !strstr(path, "/../") && !strstr(path, "/./") && !text_ends_with(path, "/..") &&
           !text_ends_with(path, "/.") && (!path[1] || !text_ends_with(path, "/"));
}

/*
 * Cuts a path before the first name below `floor` that a rule cannot hold, or that will not last.
 */
static int settle(const struct paths *paths, const char *path, const char *floor, const char **out)
{
    const char *name = path + strlen(floor);

    *out = path;
    for (size_t length; (length = path_next(&name)); name += length) {
        bool odd = strcspn(name, "\\*{,") < length || name[length - 1] == ' ';

        if (!odd && !name_is_temporary(name, length))
            continue;
        NEED(*out = arena_strndup(paths->arena, path, name - path > 1 ? name - path - 1 : 1));
        size_t stem = 0;
        while (isalpha((unsigned char)name[stem]))
            stem++;
        stem = text_after(name, "tmp") ? 3 : stem;
        if (is_broad(paths, *out) && stem > 0 && stem < length)
            NEED(*out = arena_printf(paths->arena, "%.*s*", (int)(name + stem - path), path));
        break;
    }
    return 0;
}

static int want(struct paths *paths, strings *list, const char *path)
{
    const char *floor = is_live(paths) ? scope_of(paths, path, list == &paths->writes) : "",
               *rule = path;

    if (!floor && list != &paths->runs)
        return 0;
    if (list != &paths->runs || !is_system_program_path(path) || strpbrk(path, "*\\"))
        TRY(settle(paths, path, floor ?: "", &rule));
    if (!is_broad(paths, rule))
        return VEC_PUSH(paths->arena, list, rule);
    /* A folder on the way to a grant may be listed anyway. */
    return list == &paths->reads && rule == path ? 0
                                                 : proposer_omit(paths->proposer, OMIT_UNFIT, path);
}

/* The entry of the caller's folder that holds `path`, or null. */
static int note_entry(struct paths *paths, const char *path, bool changes, const char **out)
{
    const char *below = path + strlen(paths->cwd);

    *out = NULL;
    if (!is_live(paths) || !path_within(path, paths->cwd) || !*below)
        return 0;
    size_t length = path_next(&below);
    NEED(*out = arena_strndup(paths->arena, path, below + length - path));
    if (!strings_have(&paths->used, *out))
        TRY(VEC_PUSH(paths->arena, &paths->used, *out));
    return changes && !strings_have(&paths->changed, *out)
               ? VEC_PUSH(paths->arena, &paths->changed, *out)
               : 0;
}

/* Whether the system, a toolchain or a made-up file gives it. */
static bool is_given(const struct paths *paths, const char *path)
{
    const struct plan *plan = paths->proposer->run->given;

    return plan && decide_path(&plan->table, path, BLY_READ).allowed &&
           (resolved_shows(&plan->resolved, path) || path_within(path, "/etc"));
}

static int take_program(struct paths *paths, const char *path, const char *entry)
{
    const struct proposer *proposer = paths->proposer;
    const char *own[] = {"/tmp", "/dev/shm", WORKSPACE, proposer->caller->home};
    const struct plan *plan = proposer->run->given;
    bool shown =
        is_live(paths) && (scope_of(paths, path, false) || resolved_shows(&plan->resolved, path));

    if (is_system_program_path(path) && !policy_value(proposer->policy, SETTING_EXEC_SYSTEM) &&
        proposer->policy->settings[SETTING_EXEC_SYSTEM].text)
        return want(paths, &paths->runs, path);
    if (is_system_program_path(path) && !entry)
        return 0;
    if (entry && shown) {
        bool lasts = !strpbrk(entry + strlen(paths->cwd), "*\\") &&
                     (strings_have(&proposer->run->entries, entry) ||
                      (!text_is(entry, path) && type_at(entry, ".") &&
                       !name_is_temporary(path_name(entry), strlen(path_name(entry)))));

        return VEC_PUSH(paths->arena, &paths->runs, lasts ? entry : paths->cwd);
    }
    /* A rule on one of these means the sandbox's own folder, and one below it the host's. */
    for (size_t i = 0; !shown && i < (is_live(paths) ? COUNT(own) : 2); i++)
        if (path_within(path, own[i]))
            return VEC_PUSH(paths->arena, &paths->private_runs, own[i]);
    return want(paths, &paths->runs, path);
}

static int take_use(struct paths *paths, const struct use *use)
{
    struct proposer *proposer = paths->proposer;
    const char *path = use->target, *entry, *folder;
    bool changes = use->kind != USE_READ && use->kind != USE_RUN;

    if (!is_fit(path))
        return proposer_omit(proposer, OMIT_UNFIT, path);
    if (!is_live(paths) && path_is_credential(path)) {
        TRY(VEC_PUSH(paths->arena, &paths->credentials, path));
        return proposer_omit(proposer, OMIT_CREDENTIAL, path);
    }
    if (path_within(path, "/proc") || path_within(path, "/sys") ||
        text_ends_with(path, "/docker.sock") || (use->kind != USE_RUN && path_within(path, "/dev")))
        return is_live(paths) ? 0 : proposer_omit(proposer, OMIT_BARRED, path);
    /* Python's cache is no reason to let sources be changed. */
    if (is_live(paths) && changes && strstr(path, "/__pycache__")) {
        paths->caches_bytecode = true;
        return note_entry(paths, path, false, &entry);
    }
    TRY(note_entry(paths, path, changes, &entry));
    if (use->kind == USE_RUN)
        return take_program(paths, path, entry);
    if (use->kind == USE_READ)
        return is_given(paths, path) || (proposer->run->project && path_within(path, paths->cwd))
                   ? 0
                   : want(paths, &paths->reads, path);
    if (use->kind != USE_ENTRY)
        return want(paths, &paths->writes, path);
    NEED(folder = path_parent(paths->arena, path));
    return want(paths, &paths->writes, is_broad(paths, folder) ? path : folder);
}

static int compare_paths(const void *left, const void *right)
{
    return path_compare(*(const char *const *)left, *(const char *const *)right);
}

static void drop_covered(strings *list)
{
    size_t kept = 0;

    if (list->count)
        qsort(list->at, list->count, sizeof(*list->at), compare_paths);
    VEC_EACH (path, list)
        if (!kept || !path_within(*path, list->at[kept - 1]))
            list->at[kept++] = *path;
    list->count = kept;
}

static unsigned depth_of(const char *path)
{
    unsigned depth = 0;

    for (size_t length; (length = path_next(&path)); path += length)
        depth++;
    return depth;
}

/* Replaces paths of one depth by their folder: those with many siblings, or with `all`, all. */
static int lift(struct paths *paths, strings *list, unsigned depth, bool all)
{
    for (size_t first = 0, end; first < list->count; first = end) {
        const char *folder = path_parent(paths->arena, list->at[first]);

        NEED(folder);
        end = first + 1;
        if (depth_of(list->at[first]) != depth)
            continue;
        while (end < list->count && path_within(list->at[end], folder))
            end++;
        bool may = !is_broad(paths, folder) && !text_is(folder, paths->cwd) &&
                   (!is_live(paths) || is_system_program_path(folder) ||
                    scope_of(paths, folder, list == &paths->writes));
        if (may && (all || end - first > SIBLINGS_MAX))
            list->at[first] = folder;
    }
    drop_covered(list);
    return 0;
}

static int shorten(struct paths *paths, strings *list)
{
    unsigned deepest = 0;

    drop_covered(list);
    VEC_EACH (path, list)
        deepest = depth_of(*path) > deepest ? depth_of(*path) : deepest;
    for (unsigned depth = deepest; depth > 1; depth--)
        TRY(lift(paths, list, depth, false));
    for (unsigned depth = deepest; depth > 1 && list->count > GRANTS_MAX && list != &paths->runs;
         depth--)
        TRY(lift(paths, list, depth, true));
    return 0;
}

static const char *spell(const struct paths *paths, const char *path)
{
    const char *home = paths->proposer->caller->home;

    if (is_live(paths) && path_within(path, paths->cwd) && !is_broad(paths, paths->cwd))
        return arena_printf(paths->arena, ".%s", path + strlen(paths->cwd));
    if (is_live(paths) && path_within(path, home) && home[1])
        return arena_printf(paths->arena, "~%s", path + strlen(home));
    return path;
}

/* The shortest part of its name that PATH leads to it, such as gcc for x86_64-linux-gnu-gcc-12. */
static int name_program(const struct paths *paths, const char *path, const char **out)
{
    const char *whole = path_name(path), *found;

    TRY(program_locate(paths->arena, "sh", &found));
    if (found && text_is(found, path))
        *out = "sh";
    for (const char *start = whole; start; start = strchr(start, '-'), start += !!start) {
        for (const char *end = start; *end;) {
            end += 1 + strcspn(end + 1, "-.");
            const char *name = arena_strndup(paths->arena, start, end - start);

            NEED(name);
            TRY(program_locate(paths->arena, name, &found));
            if (found && text_is(found, path) && strlen(name) < strlen(*out))
                *out = name;
        }
    }
    return 0;
}

static int add_list(struct paths *paths, enum rule_kind kind, const strings *list)
{
    VEC_EACH (path, list) {
        const char *text = spell(paths, *path);
        struct location now = {0};

        /* The run could have left a symlink there, and the rule would follow it. */
        if (is_live(paths) && **path == '/' && list != &paths->private_runs)
            TRY(locate(paths->arena, *path, NULL, &now));
        if (now.links.count && !rule_restricts(kind)) {
            TRY(proposer_omit(paths->proposer, OMIT_UNFIT, *path));
            continue;
        }
        if (kind == RULE_READ && path_within_any(*path, &paths->writes))
            continue;
        if (kind == RULE_EXEC_ALLOW && text && is_live(paths) && is_system_program_path(*path))
            TRY(name_program(paths, *path, &text));
        TRY(proposer_add(paths->proposer, kind, text));
    }
    return 0;
}

static bool has_rule_within(const struct paths *paths, const char *entry)
{
    VEC_EACH (claim, &paths->proposer->given)
        if (claim->path && path_within(claim->path, entry))
            return true;
    VEC_EACH (path, &paths->writes)
        if (path_within(*path, entry))
            return true;
    return strings_have(&paths->credentials, entry);
}

static int restrict_entries(struct paths *paths, enum rule_kind kind)
{
    strings all = {0}, folders = {0};

    VEC_EACH (entry, &paths->proposer->run->entries) {
        bool used = strings_have(&paths->used, *entry);
        SCOPED_FREE char *shown = text_escape(*entry);

        NEED(shown);
        if (used != (kind == RULE_READONLY) || strings_have(&paths->changed, *entry) ||
            has_rule_within(paths, *entry) || strchr(*entry, '*') || !text_is(shown, *entry))
            continue;
        TRY(VEC_PUSH(paths->arena, &all, *entry));
        if (folders.count < ENTRIES_MAX && type_at(*entry, "."))
            TRY(VEC_PUSH(paths->arena, &folders, *entry));
    }
    drop_covered(&all);
    drop_covered(&folders);
    return add_list(paths, kind, all.count > ENTRIES_MAX ? &folders : &all);
}

static int deny_credentials(struct paths *paths)
{
    const struct plan *plan = paths->proposer->run->given;
    strings granted = {0};

    VEC_EACH (path, &paths->credentials)
        if (path_within_any(*path, &paths->reads) || path_within_any(*path, &paths->writes) ||
            path_within_any(*path, &paths->runs) ||
            (plan && resolved_shows(&plan->resolved, *path)))
            TRY(VEC_PUSH(paths->arena, &granted, *path));
    drop_covered(&granted);
    VEC_EACH (path, &granted) {
        TRY(proposer_omit(paths->proposer, OMIT_CREDENTIAL, spell(paths, *path) ?: *path));
        if (granted.count > CREDENTIALS_MAX)
            NEED(*path = arena_printf(paths->arena, "**/%s", path_name(*path)));
    }
    return add_list(paths, RULE_DENY, &granted);
}

static int gather(struct paths *paths)
{
    const struct live_run *run = paths->proposer->run;

    VEC_EACH (path, &run->credentials)
        TRY(VEC_PUSH(paths->arena, &paths->credentials, *path));
    if (is_live(paths) && !run->watched) {
        VEC_EACH (scope, &run->scopes)
            TRY(VEC_PUSH(paths->arena, scope->writable ? &paths->writes : &paths->reads,
                         scope->path));
        return 0;
    }
    VEC_EACH (use, &paths->proposer->observations->uses)
        if (use->kind <= USE_RUN)
            TRY(take_use(paths, use));
    TRY(shorten(paths, &paths->reads));
    TRY(shorten(paths, &paths->writes));
    TRY(shorten(paths, &paths->runs));
    drop_covered(&paths->private_runs);
    return run->project ? VEC_PUSH(paths->arena, &paths->reads, paths->cwd) : 0;
}

int propose_paths(struct proposer *proposer)
{
    struct paths paths = {
        .proposer = proposer, .arena = proposer->arena, .cwd = proposer->caller->cwd};
    const struct origin origin = {LAYER_FILE, OBSERVED_RULE};
    struct policy *policy = proposer->policy;

    if (proposer->observations->system_refused && !policy->settings[SETTING_EXEC_SYSTEM].text)
        TRY(policy_set(policy, SETTING_EXEC_SYSTEM, "false", origin));
    TRY(gather(&paths));
    drop_covered(&paths.reads);
    TRY(add_list(&paths, RULE_READ, &paths.reads));
    TRY(add_list(&paths, RULE_WRITE, &paths.writes));
    TRY(add_list(&paths, RULE_EXEC_ALLOW, &paths.private_runs));
    TRY(add_list(&paths, RULE_EXEC_ALLOW, &paths.runs));
    TRY(deny_credentials(&paths));
    if (proposer->run->project && proposer->run->watched) {
        if (path_within_any(paths.cwd, &paths.writes))
            TRY(restrict_entries(&paths, RULE_READONLY));
        TRY(restrict_entries(&paths, RULE_DENY));
    }
    if (!paths.caches_bytecode)
        return 0;
    return policy_add_variable(policy, (struct variable){"PYTHONDONTWRITEBYTECODE", "1", origin});
}
