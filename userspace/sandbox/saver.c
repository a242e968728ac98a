#include "sandbox/saver.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "image/save.h"
#include "image/snapshot.h"
#include "sandbox/freezer.h"

/* A fork has at least so long to take hold of the layers that it was promised. */
#define RETIRE_MILLISECONDS 60000
#define END_MILLISECONDS 100

static bool has_layer(const struct plan *plan)
{
    return plan->resolved.image.writable || plan->resolved.image.restores;
}

static struct delta_source private_folder(const struct plan *plan, int folder, const char *path)
{
    return (struct delta_source){plan_has_private(plan, path) ? folder : -1, path};
}

static void list_sources(const struct sandbox *sandbox, struct delta_source out[DELTA_SOURCES])
{
    const struct plan *plan = sandbox->plan;

    out[0] = has_layer(plan) ? (struct delta_source){sandbox->layers.upper, "/"}
                             : private_folder(plan, sandbox->init.workspace, WORKSPACE);
    out[1] = private_folder(plan, sandbox->init.home, plan->resolved.home);
    if (has_layer(plan) || text_is(out[1].path, WORKSPACE))
        out[1].folder = -1;
}

static int new_inventory(void)
{
    int fd = memfd_create("inventory", MFD_CLOEXEC);

    return fd < 0 ? fail_errno("cannot make a memory file") : fd;
}

int saver_note_start(struct sandbox *sandbox)
{
    struct delta delta = {.owner = sandbox->identity, .before = -1, .draft = -1};

    if (!has_layer(sandbox->plan))
        return 0;
    list_sources(sandbox, delta.sources);
    TRY(delta.after = sandbox->layers.inventory = new_inventory());
    return delta_write(&delta);
}

static int begin_record(const struct sandbox *sandbox, const json_t *request, json_t *record)
{
    const struct plan *plan = sandbox->plan;
    json_auto_t *home = json_string(plan->resolved.home);
    struct timespec now;

    if (!home || (plan->resolved.image.root && !json_member(record, "image")))
        return fail(EILSEQ, "a snapshot needs the paths of the image and the home to be UTF-8");
    json_object_del(record, "name");
    json_object_del(record, "policy");
    clock_gettime(CLOCK_REALTIME, &now);
    NEED(json_object_update_new(
             record,
             json_pack("{ss ss* sI ss* so ss sO sb sb}", "format", SNAPSHOT_FORMAT, "name",
                       json_member(request, "name"), "owner",
                       (json_int_t)(json_object_get(request, "owner") ? json_count(request, "owner")
                                                                      : plan->caller->uid),
                       "policy", json_member(request, "policy"), "created", json_time(now),
                       "sandbox", sandbox->id, "home", home, "writable_root",
                       plan->resolved.image.writable || json_flag(record, "writable_root"),
                       "other_users", sandbox->others.count || json_flag(record, "other_users"))) ==
         0);
    return 0;
}

static int save(struct sandbox *sandbox, const json_t *request, struct saving *saving)
{
    const struct layer_request ids = {.identity = sandbox->identity, .others = sandbox->others};

    if (request) {
        NEED(saving->record = json_deep_copy(saving->layers->origin));
        TRY(begin_record(sandbox, request, saving->record));
        TRY(layers_need_owner(saving->layers, sandbox->plan->caller, &ids));
    }
    saving->owner = json_count(saving->record, "owner");
    saving->quota = json_count(request, "quota");
    TRY(sandbox_await_frozen(sandbox));
    if (request)
        TRY(save_copy(saving));
    TRY(message_answer(STDIN_FILENO, 0, NULL, NULL, 0));
    return request ? save_commit(saving) : 0;
}

static int work(struct sandbox *sandbox, const json_t *request, struct saving *saving)
{
    SCOPED_MESSAGE word = {0};
    int result = save(sandbox, request, saving);

    TRY(message_answer(STDIN_FILENO, result, json_incref(saving->record), NULL, 0));
    message_await(STDIN_FILENO, -1, &word);
    layers_release(&saving->made);
    return request ? snapshots_collect(sandbox->plan->caller) : 0;
}

int saver_start(struct sandbox *sandbox, const json_t *request, struct saver *out)
{
    struct sandbox_layers *layers = &sandbox->layers;
    const struct plan *plan = sandbox->plan;
    struct saving saving = {.layers = layers};
    const char *name = json_member(request, "name");
    pid_t parent = getpid();

    *out = (struct saver){HELPER_NONE, -1};
    if (name)
        TRY(snapshot_key(plan->arena, 0, name, &name));
    if (request && !layers->snapshots.path) {
        ACCESS_FILES_AS(plan->caller->uid, plan->caller->gid);
        TRY(snapshot_store_open(plan->arena, plan->caller, true, &layers->snapshots));
    }
    TRY(saving.inventory = out->inventory = new_inventory());
    list_sources(sandbox, saving.sources);
    const int kept[] = {sandbox->cgroup.fds[CGROUP_UNIFIED],
                        sandbox->freeze_token,
                        saving.sources[0].folder,
                        saving.sources[1].folder,
                        saving.inventory,
                        layers->inventory,
                        layers->owner.userns,
                        layers->cache.fd,
                        layers->snapshots.fd};
    pid_t pid = helper_fork(
        (struct helper_setup){.name = "bailey-saver", .kept = kept, .kept_count = COUNT(kept)},
        &out->helper);
    if (pid != 0)
        return pid < 0 ? pid : 0;
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        _exit(1);
    int result = work(sandbox, request, &saving);
    if (result < 0 && result != -EPIPE)
        say("sandbox %s: %s", sandbox->id, error_message());
    _exit(result < 0);
}

static bool holds(const held_layers *list, const char *id)
{
    VEC_EACH (layer, list)
        if (text_is(layer->id, id))
            return true;
    return false;
}

int saver_adopt(struct sandbox *sandbox, struct saver *saver, const json_t *record)
{
    struct sandbox_layers *layers = &sandbox->layers;
    SCOPED(layers_release) held_layers next = {0};
    held_layers *retired = layers->retired;

    ACCESS_FILES_AS(sandbox->plan->caller->uid, sandbox->plan->caller->gid);
    TRY(layers_hold(&layers->snapshots, json_object_get(record, "layers"), &next));
    if (clock_milliseconds() > layers->retired_at + RETIRE_MILLISECONDS) {
        layers_release(&retired[1]);
        SWAP(retired[0], retired[1]);
        layers->retired_at = clock_milliseconds();
    }
    SWAP(layers->saved, next);
    /* Those that its overlay is made of must stay for as long as it runs. */
    VEC_EACH (layer, &next) {
        bool is_mounted = false;

        JSON_EACH (id, json_object_get(layers->origin, "layers"))
            is_mounted |= text_is(json_string_value(id), layer->id);
        if (!holds(&layers->saved, layer->id) &&
            VEC_PUSH(sandbox->plan->arena, is_mounted ? &layers->mounted : retired, *layer) == 0)
            layer->folder = -1;
    }
    fd_close(&layers->inventory);
    layers->inventory = fd_take(&saver->inventory);
    return 0;
}

void saver_close(struct saver *saver)
{
    helper_stop(&saver->helper, END_MILLISECONDS);
    fd_close(&saver->inventory);
}
