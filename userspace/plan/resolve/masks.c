/* Finds what mounts must cover where no BPF-LSM program judges each path. */
#include <sys/stat.h>

#include "base/locate.h"
#include "base/path.h"
#include "base/text.h"
#include "plan/resolve/resolve.h"
#include "plan/resolve/scan.h"

struct mask_finder {
    struct arena *arena;
    path_rules *points;
    const struct resolved *resolved;
    const char *root; /* of the tree that is being searched */
};

static int add_point(struct mask_finder *finder, const char *path, mode_t type, bool hidden)
{
    struct path_rule point = {.path = arena_strdup(finder->arena, path), .type = type};

    NEED(point.path);
    point.hidden = hidden;
    return VEC_PUSH(finder->arena, finder->points, point);
}

static int add_match(void *context, const struct scan_hit *hit)
{
    const struct mask_finder *finder = context;
    struct bly_match match = walk_result(hit->walk);

    if (finder->root == finder->resolved->image.layers &&
        resolved_place(finder->resolved, hit->path)->place != PLACE_LAYERS)
        return SCAN_SKIP;
    /* A folder that cannot be listed now could be opened up by the sandbox later. */
    TRY(add_point(context, hit->path, hit->type, hit->unreadable));
    return bly_decide(&match, BLY_READ).allowed ? SCAN_DESCEND : SCAN_SKIP;
}

/* Whether a pattern can match something in a place. */
static bool reaches(const struct path_rule *pattern, const struct path_rule *place)
{
    bool floats = pattern->effects & (EFFECT(BLY_DENY_GRANTED) | EFFECT(BLY_READONLY_GRANTED));

    if (!S_ISDIR(place->type) || (floats && !path_rule_is_granted(place)))
        return false;
    return path_within(place->path, pattern->path) || path_within(pattern->path, place->path);
}

/* Searches the host's places, or with `in_image` those of the image and the snapshot. */
static int find_matches(struct mask_finder *finder, const struct bly_table *table, bool in_image)
{
    const struct image *image = &finder->resolved->image;
    const path_rules *paths = &finder->resolved->paths;
    const struct path_rule *previous = NULL;
    const char *covered = NULL;
    SCOPED_ARENA scratch = {0};
    path_rules roots = {0};

    VEC_EACH (pattern, paths) {
        if (!pattern->pattern || !(pattern->effects & EFFECTS_RESTRICT) ||
            (previous && previous->effects == pattern->effects &&
             text_is(previous->path, pattern->path)))
            continue;
        previous = pattern;
        VEC_EACH (place, paths) {
            struct path_rule root = *place;

            if (!(in_image ? place->place == PLACE_IMAGE || place->place == PLACE_LAYERS
                           : place_is_host(place->place)) ||
                !reaches(pattern, place))
                continue;
            root.path = path_within(place->path, pattern->path) ? place->path : pattern->path;
            TRY(VEC_PUSH(&scratch, &roots, root));
        }
    }
    path_rules_sort(&roots);
    finder->root = in_image ? image->layers ?: image->root : "";
    VEC_EACH (root, &roots) {
        if (covered && path_within(root->path, covered))
            continue;
        covered = root->path;
        TRY(scan(table, finder->root, root->path, NULL, add_match, finder));
    }
    return 0;
}

/* A read-only mount does not stop a connection, so such sockets are masked. */
static int add_socket(struct mask_finder *finder, const struct resolved *resolved,
                      const struct bly_table *table, const char *path)
{
    SCOPED_ARENA scratch = {0};
    struct location location;

    /* A socket whose name can no longer be followed is not reachable inside either. */
    if (locate(&scratch, path, NULL, &location) < 0 || !S_ISSOCK(location.type) ||
        !resolved_shows(resolved, location.path) ||
        decide_path(table, location.path, BLY_WRITE).allowed)
        return 0;
    return add_point(finder, location.path, S_IFSOCK, true);
}

static int find_sockets(struct mask_finder *finder, const struct resolved *resolved,
                        const struct bly_table *table)
{
    FILE *list = fopen("/proc/self/net/unix", "re");
    char line[512], previous[512] = "";
    int result = 0;

    if (!list)
        return fail_errno("cannot list the host's unix sockets");
    while (result == 0 && fgets(line, sizeof(line), list)) {
        char *path = strstr(line, " /");

        if (!path || text_is(path, previous))
            continue;
        memcpy(previous, path, strlen(path) + 1);
        path[strcspn(path, "\n")] = '\0';
        result = add_socket(finder, resolved, table, path + 1);
    }
    if (result == 0 && ferror(list))
        result = fail_errno("cannot list the host's unix sockets");
    fclose(list);
    return result;
}

int resolve_masks(struct arena *arena, const struct resolved *resolved,
                  const struct bly_table *table, bool sockets, path_rules *points)
{
    struct mask_finder finder = {arena, points, resolved, ""};
    bool grants = false;

    TRY(find_matches(&finder, table, false) ?: find_matches(&finder, table, true));
    VEC_EACH (rule, &resolved->paths)
        grants |= rule->place == PLACE_GRANT;
    return sockets && grants ? find_sockets(&finder, resolved, table) : 0;
}
