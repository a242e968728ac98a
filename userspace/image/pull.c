#include "image/pull.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "enforce/tool.h"
#include "image/collector.h"
#include "image/reference.h"
#include "init/restrict.h"

#define MANIFEST_BYTES_MAX (4 << 20)

/* It is not confined, since logins come from the caller's files and credential helpers. */
static int run_skopeo(const char *const *words, int output, uint64_t file_bytes)
{
    SCOPED_FD log = memfd_create("log", MFD_CLOEXEC);
    pid_t pid = log < 0 ? -1 : fork();
    int status;

    if (pid == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && dup2(output, STDOUT_FILENO) >= 0 &&
            dup2(log, STDERR_FILENO) >= 0 &&
            resource_limits_lower(&(struct resource_limit){RLIMIT_FSIZE, file_bytes}, 1) == 0)
            execv(*words, (char *const *)words);
        dprintf(log, "cannot run it: %s", strerror(errno));
        _exit(1);
    }
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return fail_errno("cannot run skopeo");
    return status == 0 ? 0 : tool_explain("skopeo", status, log);
}

struct puller {
    const struct layer_store *cache;
    struct reference reference;
    const char *skopeo, *verify;
    char digest[sizeof("sha256:") + OCI_HEX_SIZE];
};

static int ask_digest(struct puller *puller)
{
    struct arena *arena = puller->cache->arena;
    const char *source = arena_printf(arena, "docker://%s", puller->reference.whole);
    SCOPED_FD output = memfd_create("manifest", MFD_CLOEXEC);
    struct blob manifest;

    NEED(source);
    TRY(run_skopeo(
        (const char *[]){puller->skopeo, "inspect", "--raw", source, puller->verify, NULL}, output,
        MANIFEST_BYTES_MAX));
    lseek(output, 0, SEEK_SET);
    TRY(fd_read_all(arena, output, MANIFEST_BYTES_MAX, &manifest));
    oci_hash(manifest, stpcpy(puller->digest, "sha256:"));
    if (puller->reference.digest && !text_is(puller->reference.digest, puller->digest))
        return fail(EBADMSG, "the registry's manifest does not match that digest");
    return 0;
}

/* skopeo passes over a blob whose file is there, so each that has been unpacked gets a hole. */
static int mark_known_blobs(const struct layer_store *cache, const char *layout)
{
    const char *blobs = path_join(cache->arena, layout, "blobs/sha256");
    SCOPED_DIR *dir = dir_open(cache->fd, STORE_LAYERS);

    NEED(blobs);
    TRY(private_folders_make(cache->arena, blobs));
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        json_auto_t *about = layer_about(cache, entry->d_name);
        const char *blob = json_member(about, "blob"), *path;

        if (!layer_id_is_sound(blob))
            continue;
        NEED(path = path_join(cache->arena, blobs, blob));
        SCOPED_FD hole = open_exact(AT_FDCWD, path, O_WRONLY | O_CREAT);
        if (hole < 0 || ftruncate(hole, (off_t)json_count(about, "blob_bytes")) < 0)
            return fail_errno("cannot write in %s", cache->path);
    }
    return 0;
}

static int download(const struct puller *puller, bool reuses, struct cached_image *out)
{
    const struct layer_store *cache = puller->cache;
    SCOPED(layers_release) held_layers draft = {0};
    struct image_limits limits;

    TRY(image_limits_read(&limits));
    TRY(layer_draft(cache, &draft));
    const char *layout =
        arena_printf(cache->arena, "%s/" STORE_LAYERS "/%s/layout", cache->path, draft.at->id);
    const char *source =
        arena_printf(cache->arena, "docker://%s@%s", puller->reference.repository, puller->digest);
    NEED(layout && source);
    /* A colon in the layout's path would start a tag, so skopeo is given a relative one. */
    if (fchdir(draft.at->folder) < 0)
        return fail_errno("cannot enter the cache");
    if (reuses)
        TRY(mark_known_blobs(cache, layout));
    TRY(run_skopeo((const char *[]){puller->skopeo, "copy", "--retry-times=2",
                                    "--dest-oci-accept-uncompressed-layers", source, "oci:layout",
                                    puller->verify ? "--src-tls-verify=false" : NULL, NULL},
                   STDERR_FILENO, limits.each.bytes));
    return image_import_pulled(cache, layout, puller->reference.whole, puller->digest, out);
}

static int pull(struct puller *puller, struct cached_image *out)
{
    const struct layer_store *cache = puller->cache;
    char key[OCI_HEX_SIZE];

    TRY(tool_find(cache->arena, "skopeo", &(strings){0}, &puller->skopeo) ?: ask_digest(puller));
    image_key(puller->reference.whole, key);
    if (image_hold(cache, key, out) == 0 &&
        text_is(json_member(out->record, "digest") ?: "", puller->digest))
        return 0;
    cached_image_close(out);
    /* A known blob is needed after all where it lies on other layers than before. */
    int result = download(puller, true, out);
    return result == -ENODATA ? download(puller, false, out) : result;
}

int image_pull(const struct layer_store *cache, const char *name, bool insecure,
               struct cached_image *out)
{
    struct puller puller = {.cache = cache, .verify = insecure ? "--tls-verify=false" : NULL};

    TRY(reference_parse(cache->arena, name, &puller.reference));
    int result = pull(&puller, out);
    SCOPED_FREE char *why = result < 0 ? strdup(error_message()) : NULL;
    int collected = layers_collect(cache, NULL);
    if (result < 0)
        return fail(-result, "cannot pull %s: %s", puller.reference.whole, why ?: "out of memory");
    return collected;
}

/* The digest may come alone, and is then of any repository. */
static int find_by_digest(const struct layer_store *cache, const char *repository,
                          const char *digest, char key[OCI_HEX_SIZE])
{
    json_auto_t *records = NULL;
    const char *name;
    json_t *record;

    TRY(store_records(cache, "", &records));
    json_object_foreach (records, name, record) {
        struct reference pulled;

        if (!text_is(json_member(record, "digest") ?: "", digest) ||
            reference_parse(cache->arena, json_member(record, "name") ?: "", &pulled) < 0 ||
            !text_is(repository ?: pulled.repository, pulled.repository))
            continue;
        snprintf(key, OCI_HEX_SIZE, "%s", name);
        return 0;
    }
    return fail(ENOENT, "no image with that digest has been pulled");
}

int image_find_pulled(const struct layer_store *cache, const char *name, char key[OCI_HEX_SIZE])
{
    json_auto_t *record = NULL;
    struct reference reference;

    if (is_digest(name))
        return find_by_digest(cache, NULL, name, key);
    int result = reference_parse(cache->arena, name, &reference);
    if (result < 0)
        return result == -EINVAL ? -ENOENT : result;
    image_key(reference.whole, key);
    result = store_record_read(cache, key, &record);
    if (result == -ENOENT && reference.digest)
        return find_by_digest(cache, reference.repository, reference.digest, key);
    return result == -EBADMSG ? 0 : result;
}
