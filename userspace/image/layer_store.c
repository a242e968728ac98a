#include "image/layer_store.h"

#include <limits.h>
#include <sha2.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/fd.h"
#include "base/locate.h"
#include "base/replace.h"
#include "base/text.h"
#include "enforce/id_map.h"

#define ABOUT "about.json"
#define ENDING ".json"
#define RECORD_BYTES_MAX (8 << 20)
#define RECORD_PATH_SIZE (NAME_MAX + 32)

static int make_parts(int store, const char *path)
{
    static const char *const parts[] = {STORE_LAYERS, STORE_RECORDS, STORE_USERS};

    /* The owner of root's layers must pass through these, whatever the umask. */
    ARRAY_EACH (part, parts)
        if (mkdirat(store, *part, 0755) == 0 ? fchmodat(store, *part, 0755, 0) < 0
                                             : errno != EEXIST)
            return fail_errno("cannot make %s/%s", path, *part);
    return 0;
}

int layer_store_open(struct arena *arena, const struct caller *caller, const char *path,
                     bool create, struct layer_store *out)
{
    struct location location;
    struct stat status;

    NEED(path);
    if (create)
        TRY(private_folders_make(arena, path));
    TRY(locate(arena, path, NULL, &location));
    SCOPED_FD fd = open_exact(AT_FDCWD, location.path, O_RDONLY | O_DIRECTORY);
    TRY(fd);
    if (fstat(fd, &status) < 0)
        return fail_errno("cannot look at %s", path);
    if (status.st_uid != caller->uid || ((status.st_mode & 077) && fchmod(fd, 0700) < 0))
        return fail(EPERM, "the folder %s must be yours, with mode 0700", path);
    if (create)
        TRY(make_parts(fd, path));
    else if (!entry_exists(fd, STORE_USERS))
        return fail(ENOENT, "%s holds nothing yet", path);
    *out = (struct layer_store){arena, caller, location.path, fd_take(&fd)};
    return 0;
}

void layer_store_close(struct layer_store *store)
{
    if (TAKE(store->path))
        fd_close(&store->fd);
}

bool layer_id_is_sound(const char *id)
{
    return id && *id && strlen(id) < LAYER_ID_SIZE && !id[strspn(id, LOWER_CASE DIGITS "-")];
}

/* The collector may take the folder away before it is locked. */
static int hold(const struct layer_store *store, const char *id, held_layers *list)
{
    char path[sizeof(STORE_LAYERS) + LAYER_ID_SIZE];
    struct stat locked, named;

    snprintf(path, sizeof(path), STORE_LAYERS "/%s", id);
    SCOPED_FD folder = open_exact(store->fd, path, O_RDONLY | O_DIRECTORY);
    if (folder < 0 || TEMP_FAILURE_RETRY(flock(folder, LOCK_SH)) < 0 ||
        fstat(folder, &locked) < 0 || fstatat(store->fd, path, &named, 0) < 0)
        return fail_errno("cannot open %s/%s", store->path, path);
    if (locked.st_ino != named.st_ino)
        return hold(store, id, list);
    struct held_layer layer = {.folder = folder};
    snprintf(layer.id, sizeof(layer.id), "%s", id);
    TRY(VEC_PUSH(store->arena, list, layer));
    fd_take(&folder);
    return 0;
}

int layer_hold(const struct layer_store *store, const char *id, held_layers *list)
{
    return layer_id_is_sound(id) ? hold(store, id, list)
                                 : fail(EBADMSG, "a record in %s is damaged", store->path);
}

int layers_hold(const struct layer_store *store, const json_t *ids, held_layers *list)
{
    JSON_EACH (id, ids)
        TRY(layer_hold(store, json_string_value(id), list));
    return 0;
}

void layers_release(held_layers *list)
{
    VEC_EACH (layer, list)
        fd_close(&layer->folder);
    list->count = 0;
}

json_t *layers_to_json(const held_layers *list)
{
    json_auto_t *ids = json_array();

    VEC_EACH (layer, list)
        if (json_array_append_new(ids, json_string(layer->id)) < 0)
            return NULL;
    return json_incref(ids);
}

static int fill_draft(const struct layer_store *store, int folder)
{
    static const char *const parts[] = {LAYER_TREE, LAYER_WORK};

    ARRAY_EACH (part, parts)
        if (mkdirat(folder, *part, 0755) < 0 || fchmodat(folder, *part, 0755, 0) < 0 ||
            (caller_is_root(store->caller) && fchownat(folder, *part, STORE_UID, STORE_UID, 0) < 0))
            return -1;
    return fchmod(folder, 0755);
}

int layer_draft(const struct layer_store *store, held_layers *list)
{
    char path[sizeof(STORE_LAYERS) + LAYER_ID_SIZE];
    unsigned long long random;

    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        return fail_errno("cannot get random bytes");
    snprintf(path, sizeof(path), STORE_LAYERS "/.%016llx", random);
    if (mkdirat(store->fd, path, 0700) < 0)
        return fail_errno("cannot make a folder in %s", store->path);
    int held = hold(store, path + sizeof(STORE_LAYERS), list);
    if (held < 0)
        return held == -ENOENT ? layer_draft(store, list) : held;
    if (fill_draft(store, list->at[list->count - 1].folder) < 0)
        return fail_errno("cannot make a layer in %s", store->path);
    return 0;
}

static int write_json(int folder, const char *name, const json_t *json)
{
    SCOPED_FREE char *text = json_dumps(json, JSON_COMPACT);

    NEED(text);
    TRY(file_replace(folder, name, blob_of(text), 0600));
    return fsync(folder) < 0 ? fail_errno("cannot write %s", name) : 0;
}

int layer_commit(const struct layer_store *store, struct held_layer *draft, const char *id,
                 const json_t *about)
{
    SCOPED_FD layers = open_exact(store->fd, STORE_LAYERS, O_RDONLY | O_DIRECTORY);
    char name[LAYER_ID_SIZE];

    TRY(layers);
    snprintf(name, sizeof(name), "%s", id ?: draft->id + 1);
    TRY(write_json(draft->folder, ABOUT, about));
    if (renameat(layers, draft->id, layers, name) < 0 || fsync(layers) < 0)
        return fail_errno("cannot add a layer to %s", store->path);
    memcpy(draft->id, name, sizeof(name));
    return 0;
}

static int read_json(const struct layer_store *store, const char *path, json_t **out)
{
    SCOPED_ARENA scratch = {0};
    json_auto_t *json = NULL;
    struct blob text;

    TRY(file_load(&scratch, store->fd, path, RECORD_BYTES_MAX, &text));
    if (!json_is_object(json = json_loadb(text.data, text.size, 0, NULL)))
        return fail(EBADMSG, "%s/%s is damaged", store->path, path);
    *out = json_incref(json);
    return 0;
}

json_t *layer_about(const struct layer_store *store, const char *id)
{
    char path[sizeof(STORE_LAYERS ABOUT) + LAYER_ID_SIZE + 2];
    json_t *about = NULL;

    snprintf(path, sizeof(path), STORE_LAYERS "/%s/" ABOUT, id);
    return layer_id_is_sound(id) && read_json(store, path, &about) == 0 ? about : NULL;
}

static const char *record_path(char path[RECORD_PATH_SIZE], const char *name)
{
    snprintf(path, RECORD_PATH_SIZE, STORE_RECORDS "/%s" ENDING, name);
    return path;
}

int store_record_read(const struct layer_store *store, const char *name, json_t **out)
{
    char path[RECORD_PATH_SIZE];

    return read_json(store, record_path(path, name), out);
}

/* Writers take turns, since all would give their drafts one name. */
int store_record_write(const struct layer_store *store, const char *name, const json_t *record)
{
    SCOPED_FD records = open_exact(store->fd, STORE_RECORDS, O_RDONLY | O_DIRECTORY);
    char path[RECORD_PATH_SIZE];

    TRY(records);
    if (TEMP_FAILURE_RETRY(flock(records, LOCK_EX)) < 0)
        return fail_errno("cannot lock %s", store->path);
    return write_json(records, record_path(path, name) + sizeof(STORE_RECORDS), record);
}

int store_record_remove(const struct layer_store *store, const char *name)
{
    SCOPED_FD records = open_exact(store->fd, STORE_RECORDS, O_RDONLY | O_DIRECTORY);
    char path[RECORD_PATH_SIZE];

    TRY(records);
    /* After a crash it must not come back without its layers. */
    if (unlinkat(store->fd, record_path(path, name), 0) < 0 || fsync(records) < 0)
        return fail_errno("cannot remove %s/%s", store->path, path);
    return 0;
}

void store_record_touch(const struct layer_store *store, const char *name)
{
    char path[RECORD_PATH_SIZE];

    utimensat(store->fd, record_path(path, name), NULL, 0);
}

/* A damaged record is listed as an empty one, so that it can be seen and removed. */
static int list_record(const struct layer_store *store, int folder, const char *file, json_t *all)
{
    char name[NAME_MAX + 1];
    json_auto_t *record = NULL;
    struct stat status;

    snprintf(name, sizeof(name), "%.*s", (int)(strlen(file) - strlen(ENDING)), file);
    int result = fstatat(folder, file, &status, 0) < 0 ? fail_errno("cannot look at %s", file)
                                                       : store_record_read(store, name, &record);
    if (result < 0 && result != -EBADMSG)
        return result == -ENOENT ? 0 : result;
    NEED((record || (record = json_object())) &&
         json_object_set_new(record, "use",
                             json_integer((json_int_t)nanoseconds(status.st_mtim))) == 0 &&
         json_object_set_nocheck(all, name, record) == 0);
    return 0;
}

int store_records(const struct layer_store *store, const char *prefix, json_t **out)
{
    SCOPED_DIR *dir = dir_open(store->fd, STORE_RECORDS);
    json_auto_t *all = json_object();

    NEED(all);
    for (const struct dirent *entry; dir && (entry = dir_next(dir));)
        if (text_after(entry->d_name, prefix) && text_ends_with(entry->d_name, ENDING))
            TRY(list_record(store, dirfd(dir), entry->d_name, all));
    if (!dir || errno)
        return fail_errno("cannot list %s/" STORE_RECORDS, store->path);
    *out = json_incref(all);
    return 0;
}

int layer_store_add_user(const struct layer_store *store, const struct layer_store *user)
{
    SCOPED_FD users = open_exact(store->fd, STORE_USERS, O_RDONLY | O_DIRECTORY);
    char key[SHA256_DIGEST_STRING_LENGTH];

    TRY(users);
    SHA256Data((const uint8_t *)user->path, strlen(user->path), key);
    if (symlinkat(user->path, users, key) == 0 ? fsync(users) < 0 : errno != EEXIST)
        return fail_errno("cannot write in %s", store->path);
    return 0;
}
