/* `bailey cp`: files, folders and symlinks, into a running sandbox or out of it. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/locate.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"
#include "git/guard/sweep.h"
#include "init/tree.h"
#include "ipc/protocol.h"

struct sender {
    struct client *client;
    const char *sandbox, *target;
    size_t source_length;
    bool symlinks;
};

static int send_entry(void *context, const struct tree_entry *entry, int error)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    const struct sender *sender = context;
    SCOPED_ARENA arena = {0};

    TRY(error);
    if (!tree_carries(entry->mode, sender->symlinks)) {
        say("%s is left out: it is neither a regular file nor a folder", entry->path);
        return 1;
    }
    NEED(chunk.path =
             arena_printf(&arena, "%s%s", sender->target, entry->path + sender->source_length));
    chunk.mode = entry->mode & 0777;
    chunk.folder = S_ISDIR(entry->mode);
    chunk.symlink = (char *)entry->target;
    return remote_send_chunk(sender->client, sender->sandbox, &chunk, false);
}

static int send_data(void *context, uint64_t offset, const char *data, size_t size)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    const struct sender *sender = context;

    (void)offset;
    chunk.data = (ProtobufCBinaryData){size, (uint8_t *)data};
    return remote_send_chunk(sender->client, sender->sandbox, &chunk, false);
}

static int send_tree(struct sender *sender, const char *source, json_t **summary)
{
    struct tree_reader reader = {send_entry, send_data, sender, TREE_DEPTH_MAX, .named = true};

    snprintf(reader.path, sizeof(reader.path), "%s", source);
    TRY(client_begin(sender->client, "CopyIn"));
    TRY(tree_read(&reader, AT_FDCWD, source));
    client_end_input(sender->client);
    return client_reply(sender->client, summary);
}

int remote_copy_in(struct client *client, const char *sandbox, const char *source,
                   const char *target, json_t **summary)
{
    struct sender sender = {client, sandbox, target, text_is(source, "/") ? 0 : strlen(source),
                            true};
    int result = send_tree(&sender, source, summary);

    /* A sandbox that release 0.1.0 started takes no symlinks. */
    sender.symlinks = false;
    return result < 0 && strstr(error_message(), SESSION_TOO_OLD)
               ? send_tree(&sender, source, summary)
               : result;
}

struct receiver {
    struct arena *arena;
    struct tree_writer writer;
    const char *name;   /* what the first path is called in the writer's top */
    const char *first;  /* the path that was asked for, as the sandbox spells it */
    const char *spared; /* the latest that was left out, with all below it */
    bool symlinks, skips;
    uint64_t offset, files, bytes, skipped;
};

static int skip(struct receiver *receiver, const char *path, const char *why)
{
    say("%s is left out: %s", path, why);
    receiver->skipped++;
    NEED(receiver->spared = arena_strdup(receiver->arena, path));
    return 0;
}

static int begin_entry(struct receiver *receiver, const Bailey__V1__FileChunk *chunk)
{
    SCOPED_ARENA arena = {0};

    NEED(receiver->first || (receiver->first = arena_strdup(receiver->arena, chunk->path)));
    receiver->skips = true;
    if (receiver->spared && path_within(chunk->path, receiver->spared))
        return 0;
    if (*chunk->skipped)
        return skip(receiver, chunk->path, chunk->skipped);
    if (*chunk->symlink && !receiver->symlinks)
        return fail(EPROTO, "the sandbox sent a symlink that was not asked for");
    const char *rest =
        text_is(receiver->first, ".") ? chunk->path : text_after(chunk->path, receiver->first);
    if (!rest || text_has_word(rest, '/', ".."))
        return fail(EPROTO, "the sandbox sent a path that was not asked for");
    rest += strspn(rest, "/");

    struct tree_entry entry = {
        *rest && !text_is(rest, ".") ? path_join(&arena, receiver->name, rest) : receiver->name,
        chunk->symlink,
        "",
        (chunk->mode & 0777) | (chunk->folder     ? S_IFDIR
                                : *chunk->symlink ? S_IFLNK
                                                  : S_IFREG),
        0,
        0,
        false};
    NEED(entry.path);
    int spared = tree_write_entry(&receiver->writer, &entry);
    if (spared)
        return spared < 0 ? spared : skip(receiver, chunk->path, "there is a repository already");
    receiver->skips = false;
    receiver->offset = 0;
    receiver->files += !chunk->folder;
    return 0;
}

static int receive_files(struct client *client, struct receiver *receiver)
{
    ProtobufCMessage *message;
    int result;

    while ((result = client_receive(client, true, &message)) > 0) {
        const Bailey__V1__FileChunk *chunk = (Bailey__V1__FileChunk *)message;

        if (*chunk->path)
            TRY(begin_entry(receiver, chunk));
        if (receiver->skips || chunk->data.len == 0)
            continue;
        TRY(tree_write_data(&receiver->writer, receiver->offset, (const char *)chunk->data.data,
                            chunk->data.len));
        receiver->offset += chunk->data.len;
        receiver->bytes += chunk->data.len;
    }
    return result ?: tree_write_end(&receiver->writer);
}

static bool is_whole_workspace(const char *path)
{
    return !*path || text_has_word(". " WORKSPACE, ' ', path);
}

static char *without_last_slashes(struct arena *arena, const char *path)
{
    size_t length = strlen(path);

    while (length > 1 && path[length - 1] == '/')
        length--;
    return arena_strndup(arena, path, length);
}

/* What comes out may hold a repository. `name` in `target` is all that is written. */
static int begin_sweep(struct git_job *job, const struct caller *caller, const char *sandbox,
                       const char *target, const char *name)
{
    const char *path = path_join(job->arena, caller->cwd, target);
    struct location written;
    strings roots = {0};

    NEED(path && (path = path_join(job->arena, path, name)));
    TRY(locate(job->arena, path, NULL, &written));
    TRY(VEC_PUSH(job->arena, &roots, written.path));
    return git_sweep_begin(job, caller, sandbox, &roots);
}

static int copy_out(const struct options *options, const struct caller *caller,
                    struct client *client, const char *source, json_t **summary)
{
    struct arena *arena = options->policy.arena;
    const char *sandbox = options->words[0], *target = options->words[1];
    struct receiver receiver = {.arena = arena, .symlinks = options->symlinks};
    struct git_job job = {.arena = arena};
    SCOPED_FD top = open(target, O_PATH | O_DIRECTORY | O_CLOEXEC);
    NEED((source = without_last_slashes(arena, source)) &&
         (target = without_last_slashes(arena, target)));
    receiver.name = is_whole_workspace(source) ? "." : path_name(source);
    TRY(begin_sweep(&job, caller, sandbox, target, top < 0 ? "." : receiver.name));
    if (top < 0) {
        const char *above = arena_strndup(arena, target, path_name(target) - target);

        NEED(above);
        receiver.name = path_name(target);
        if ((top = open(*above ? above : ".", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return fail_errno("cannot write %s", target);
    }
    TRY(client_request(client, "CopyOut",
                       json_pack("{ss ss sb}", "sandbox", sandbox, "path", source, "symlinks",
                                 options->symlinks)));
    receiver.writer = TREE_WRITER(.top = top, .prefix = "", .to_host = true);
    int result = receive_files(client, &receiver);
    tree_writer_close(&receiver.writer);
    TRY(git_sweep_end(&job, result));
    NEED(*summary = json_pack("{sI sI sI}", "files", (json_int_t)receiver.files, "bytes",
                              (json_int_t)receiver.bytes, "skipped", (json_int_t)receiver.skipped));
    return receiver.skipped && !receiver.files && receiver.spared &&
                   text_is(receiver.spared, receiver.first)
               ? EXIT_REFUSED
               : 0;
}

static int copy_in(struct arena *arena, struct client *client, const char *sandbox,
                   const char *source, const char *target, json_t **summary)
{
    NEED(source = without_last_slashes(arena, source));
    const char *name = text_is(path_name(source), "..") ? "." : path_name(source);

    if (is_whole_workspace(target) || text_ends_with(target, "/"))
        NEED(target = path_join(arena, *target ? target : ".", name));
    TRY(remote_copy_in(client, sandbox, source, target, summary));
    return remote_fill(*summary, json_pack("{si si}", "files", 0, "bytes", 0));
}

/* The path after "ID:", which is cut off from it; or null for a path of the host. */
static char *split(char *word)
{
    char *end = word + strspn(word, HEX_DIGITS);

    if (end == word || *end != ':')
        return NULL;
    *end = '\0';
    return end + 1;
}

int verb_cp(struct options *options, const struct caller *caller)
{
    struct arena *arena = options->policy.arena;
    char **words = options->words;
    const char *from = options->word_count == 2 ? split(words[0]) : NULL;
    const char *to = options->word_count == 2 ? split(words[1]) : NULL;
    json_auto_t *summary = NULL;
    SCOPED_CLIENT(client);

    if (!from == !to)
        return fail(EINVAL, "cp needs two paths, of which one is in a sandbox, as in: "
                            "bailey cp ID:plot.png .");
    TRY(target_reach(words[from ? 0 : 1], caller, &client));
    ACCESS_FILES_AS(caller->uid, caller->gid);
    int status = from ? copy_out(options, caller, &client, from, &summary)
                      : copy_in(arena, &client, words[1], words[0], to, &summary);
    TRY(status);
    if (options->json)
        TRY(json_write(STDOUT_FILENO, json_incref(summary)));
    return status;
}
