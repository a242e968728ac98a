/* `bailey image`: pulls, lists and removes the images of the cache. */
#include <unistd.h>

#include "base/event.h"
#include "base/exit_codes.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/verbs.h"
#include "image/collector.h"
#include "image/pull.h"
#include "ipc/helper.h"

/* Under sudo the cache is the user's, as for a run. The agent's is root's. */
static int open_cache(struct options *options, const struct caller *caller, bool create,
                      struct layer_store *out)
{
    static const struct caller root = {.privileged = true};
    struct arena *arena = options->policy.arena;
    struct caller *own = arena_alloc(arena, 1, sizeof(*own));

    NEED(own);
    if (options->system && !caller->privileged)
        return fail(EPERM, "--system: only root may use the agent's images; run it with sudo");
    *own = options->system ? root : *caller;
    const char *path = image_cache_path(arena, own);
    TRY(helper_drop_privilege(HELPER_OWNER, own));
    own->privileged = caller_is_root(own);
    return layer_store_open(arena, own, path, create, out);
}

static json_t *describe(const struct layer_store *cache, const json_t *record)
{
    json_auto_t *seen = json_object();
    uint64_t used = json_count(record, "use");

    return json_pack("{ss ss sI sb so*}", "name", json_member(record, "name") ?: "", "digest",
                     json_member(record, "digest") ?: "", "bytes",
                     (json_int_t)layers_measure(cache, json_object_get(record, "layers"), seen),
                     "in_use", image_is_in_use(cache, record), "last_used",
                     used ? json_time((struct timespec){(time_t)(used / 1000000000), 0}) : NULL);
}

int verb_image_pull(struct options *options, const struct caller *caller)
{
    SCOPED_LAYER_STORE cache = {0};
    json_auto_t *pulled = json_array();

    if (!options->word_count)
        return fail(EINVAL, "pull needs an image's name, as in: bailey image pull python:3.12");
    TRY(open_cache(options, caller, true, &cache));
    for (char **name = options->words; *name; name++) {
        SCOPED(cached_image_close) struct cached_image image = {0};

        TRY(image_pull(&cache, *name, options->insecure, &image));
        layers_release(&image.layers);
        NEED(json_array_append_new(pulled, describe(&cache, image.record)) == 0);
        if (!options->json)
            print_line(stdout, "%s %s", json_member(image.record, "name"),
                       json_member(image.record, "digest"));
    }
    return options->json ? json_write(STDOUT_FILENO, json_incref(pulled)) : 0;
}

static int by_name(const void *left, const void *right)
{
    return strcmp(json_member(*(json_t *const *)left, "name") ?: "",
                  json_member(*(json_t *const *)right, "name") ?: "");
}

int verb_image_list(struct options *options, const struct caller *caller)
{
    SCOPED_LAYER_STORE cache = {0};
    json_auto_t *records = NULL;
    json_auto_t *list = json_array();
    VEC(json_t *) sorted = {0};
    const char *key;
    json_t *record;
    int opened = open_cache(options, caller, false, &cache);

    TRY(opened == -ENOENT ? 0 : opened ?: store_records(&cache, "", &records));
    json_object_foreach (records, key, record)
        TRY(VEC_PUSH(options->policy.arena, &sorted, record));
    if (sorted.count)
        qsort(sorted.at, sorted.count, sizeof(void *), by_name);
    VEC_EACH (each, &sorted)
        NEED(json_array_append_new(list, describe(&cache, *each)) == 0);
    if (options->json)
        return json_write(STDOUT_FILENO, json_incref(list));
    printf("%-19s  %8s  %-6s  %-20s  %s\n", "DIGEST", "SIZE", "STATE", "LAST USED", "NAME");
    JSON_EACH (image, list)
        print_line(stdout, "%-19.19s  %7.1fM  %-6s  %.19sZ  %s", json_member(image, "digest"),
                   (double)json_count(image, "bytes") / (1 << 20),
                   json_flag(image, "in_use") ? "in use" : "idle",
                   json_member(image, "last_used") ?: "", json_member(image, "name"));
    return 0;
}

static int report_removal(const struct options *options, const struct layer_store *cache,
                          json_t *removed)
{
    uint64_t freed = 0;

    if (cache->path)
        TRY(layers_collect(cache, &freed));
    if (options->json)
        return json_write(STDOUT_FILENO,
                          json_pack("{sO sI}", "removed", removed, "bytes", (json_int_t)freed));
    JSON_EACH (name, removed)
        print_line(stdout, "Removed %s.", json_string_value(name));
    printf("Freed %.1fM.\n", (double)freed / (1 << 20));
    return 0;
}

static int forget(const struct layer_store *cache, const char *key, const json_t *record,
                  json_t *removed)
{
    TRY(store_record_remove(cache, key));
    NEED(json_array_append_new(removed, json_string(json_member(record, "name") ?: key)) == 0);
    return 0;
}

/* An image that came from a file goes by the name that the list shows. */
static int remove_named(const struct layer_store *cache, const char *name, json_t *removed)
{
    size_t before = json_array_size(removed);
    char pulled[OCI_HEX_SIZE] = "";
    json_auto_t *records = NULL;
    const char *key;
    json_t *record;

    if (cache->path) {
        int found = image_find_pulled(cache, name, pulled);

        TRY(found < 0 && found != -ENOENT ? found : store_records(cache, "", &records));
    }
    json_object_foreach (records, key, record) {
        if (!text_is(key, pulled) && !text_is(json_member(record, "name") ?: "", name))
            continue;
        if (image_is_in_use(cache, record))
            say("the files of %s stay for as long as a sandbox or a snapshot needs them", name);
        TRY(forget(cache, key, record, removed));
    }
    return json_array_size(removed) > before
               ? 0
               : fail(ENOENT, "there is no image %s; bailey image list shows them", name);
}

int verb_image_rm(struct options *options, const struct caller *caller)
{
    SCOPED_LAYER_STORE cache = {0};
    json_auto_t *removed = json_array();
    int failures = 0, opened = open_cache(options, caller, false, &cache);

    if (!options->word_count)
        return fail(EINVAL, "name an image; bailey image list shows them");
    TRY(opened == -ENOENT ? 0 : opened);
    for (char **name = options->words; *name; name++) {
        if (remove_named(&cache, *name, removed) == 0)
            continue;
        say("%s", error_message());
        failures++;
    }
    if (json_array_size(removed) || options->json)
        TRY(report_removal(options, &cache, removed));
    return failures ? EXIT_REFUSED : 0;
}

int verb_image_prune(struct options *options, const struct caller *caller)
{
    SCOPED_LAYER_STORE cache = {0};
    json_auto_t *removed = json_array();
    json_auto_t *records = NULL;
    const char *key;
    json_t *record;
    int opened = open_cache(options, caller, false, &cache);

    TRY(opened == -ENOENT ? 0 : opened ?: store_records(&cache, "", &records));
    json_object_foreach (records, key, record)
        if ((options->all || !json_member(record, "digest")) && !image_is_in_use(&cache, record))
            TRY(forget(&cache, key, record, removed));
    return report_removal(options, &cache, removed);
}
