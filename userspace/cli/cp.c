/* `bailey cp`: regular files and folders, into a sandbox of the agent's or out of it. */
#include <sys/stat.h>
#include <unistd.h>

#include "base/exit_codes.h"
#include "base/fd.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/verbs.h"

#define DEPTH_MAX 256

static int send_chunk(struct client *client, const char *sandbox, Bailey__V1__FileChunk *chunk)
{
    Bailey__V1__CopyInRequest request = BAILEY__V1__COPY_IN_REQUEST__INIT;

    request.sandbox = (char *)sandbox;
    request.chunk = chunk;
    TRY(client_send(client, &request.base));
    while (client_queued(client) > 0 && !client->closed)
        TRY(client_exchange(client, true));
    return client->closed ? client_reply(client, NULL) : 0;
}

static int send_file(struct client *client, const char *sandbox, int fd, const char *source,
                     Bailey__V1__FileChunk chunk)
{
    uint8_t buffer[API_CHUNK_SIZE];

    for (ssize_t got; (got = read(fd, buffer, sizeof(buffer))) != 0 || *chunk.path;
         chunk.path = "") {
        if (got < 0)
            return fail_errno("cannot read %s", source);
        chunk.data = (ProtobufCBinaryData){got, buffer};
        TRY(send_chunk(client, sandbox, &chunk));
    }
    return 0;
}

/*
 * Only the path that the user named may be a symlink. A sandbox may be writing below it, so each
 * entry is reached from its folder's descriptor and not by its path.
 */
static int send_entry(struct client *client, const char *sandbox, int folder, const char *source,
                      const char *target, unsigned depth)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    const char *name = depth ? path_name(source) : source;
    struct stat status;

    if (fstatat(folder, name, &status, depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
        return fail_errno("cannot read %s", source);
    if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode) && depth) {
        say("%s is left out: it is neither a regular file nor a folder", source);
        return 0;
    }
    SCOPED_FD fd = openat(folder, name,
                          O_RDONLY | O_CLOEXEC | O_NOCTTY | (depth ? O_NOFOLLOW | O_NONBLOCK : 0));
    mode_t type = status.st_mode & S_IFMT;
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno("cannot read %s", source);
    if ((status.st_mode & S_IFMT) != type)
        return fail(ESTALE, "%s was replaced while it was being copied", source);
    chunk.path = (char *)target;
    chunk.mode = status.st_mode & 0777;
    chunk.folder = S_ISDIR(status.st_mode);
    if (!chunk.folder)
        return send_file(client, sandbox, fd, source, chunk);
    if (depth == DEPTH_MAX)
        return fail(ELOOP, "%s is more than %d folders deep", source, DEPTH_MAX);
    TRY(send_chunk(client, sandbox, &chunk));
    SCOPED_DIR *dir = dir_open(fd, ".");
    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        SCOPED_ARENA arena = {0};
        const char *from = path_join(&arena, source, entry->d_name);
        const char *to = path_join(&arena, target, entry->d_name);

        NEED(from && to);
        TRY(send_entry(client, sandbox, fd, from, to, depth + 1));
    }
    return !dir || errno ? fail_errno("cannot list %s", source) : 0;
}

int remote_copy_in(struct client *client, const char *sandbox, const char *source,
                   const char *target, json_t **summary)
{
    TRY(client_begin(client, "CopyIn"));
    TRY(send_entry(client, sandbox, AT_FDCWD, source, target, 0));
    client_end_input(client);
    return client_reply(client, summary);
}

/* Files on their way out. The sandbox chose their names, so no symlink is followed. */
struct receiver {
    int top;          /* the folder that they go into */
    const char *name; /* what the first path is called there */
    char *first;      /* the path that was asked for, as the agent spells it */
    char *spared;     /* a folder that is left as it is */
    int folder, file; /* of the file that is arriving */
    char *final, draft[32];
    uint64_t files, bytes, skipped;
};

static void receiver_close(struct receiver *receiver)
{
    if (receiver->file >= 0)
        unlinkat(receiver->folder, receiver->draft, 0);
    fd_close(&receiver->file);
    fd_close(&receiver->folder);
    fd_close(&receiver->top);
    free(receiver->first);
    free(receiver->spared);
    free(receiver->final);
}

static int commit(struct receiver *receiver)
{
    if (receiver->file < 0)
        return 0;
    if (renameat(receiver->folder, receiver->draft, receiver->folder, receiver->final) < 0)
        return fail_errno("cannot write %s", receiver->final);
    fd_close(&receiver->file);
    receiver->files++;
    return 0;
}

static int skip(struct receiver *receiver, const char *path, const char *why)
{
    say("%s is left out: %s", path, why);
    receiver->skipped++;
    free(receiver->spared);
    NEED(receiver->spared = strdup(path));
    return 0;
}

static int begin_entry(struct receiver *receiver, const Bailey__V1__FileChunk *chunk)
{
    SCOPED_ARENA arena = {0};

    NEED(receiver->first || (receiver->first = strdup(chunk->path)));
    if (*chunk->skipped)
        return skip(receiver, chunk->path, chunk->skipped);
    if (receiver->spared && path_within(chunk->path, receiver->spared))
        return 0;
    const char *rest =
        text_is(receiver->first, ".") ? chunk->path : text_after(chunk->path, receiver->first);
    if (!rest || text_has_word(rest, '/', ".."))
        return fail(EPROTO, "the agent sent a path that was not asked for");
    rest += *rest == '/';
    const char *path =
        *rest && !text_is(rest, ".") ? path_join(&arena, receiver->name, rest) : receiver->name;
    NEED(path);
    const char *above = arena_strndup(&arena, path, path_name(path) - path),
               *name = path_name(path);
    NEED(above);
    fd_close(&receiver->folder);
    if (*rest == '/' || (receiver->folder = open_exact(receiver->top, *above ? above : ".",
                                                       O_PATH | O_DIRECTORY)) < 0)
        return fail(EINVAL, "cannot write %s: a symlink or a file is in the way", path);
    /* Its hooks and settings would run programs on the host. */
    if (text_is(name, ".git") && entry_exists(receiver->folder, name))
        return skip(receiver, chunk->path, "there is a repository already");
    if (chunk->folder)
        return mkdirat(receiver->folder, name, 0777) < 0 && errno != EEXIST
                   ? fail_errno("cannot make the folder %s", path)
                   : 0;
    free(receiver->final);
    NEED(receiver->final = strdup(name));
    receiver->file = openat(receiver->folder, receiver->draft,
                            O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, (chunk->mode & 0777) | 0600);
    return receiver->file < 0 ? fail_errno("cannot write %s", path) : 0;
}

static int receive_files(struct client *client, struct receiver *receiver)
{
    ProtobufCMessage *message;
    int result;

    while ((result = client_receive(client, true, &message)) > 0) {
        const Bailey__V1__FileChunk *chunk = (Bailey__V1__FileChunk *)message;

        if (*chunk->path) {
            TRY(commit(receiver));
            TRY(begin_entry(receiver, chunk));
        }
        if (receiver->file >= 0) {
            TRY(fd_write_all(receiver->file, chunk->data.data, chunk->data.len));
            receiver->bytes += chunk->data.len;
        }
    }
    return result < 0 ? result : commit(receiver);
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

static int copy_out(struct arena *arena, struct client *client, const char *sandbox,
                    const char *source, const char *target, json_t **summary)
{
    SCOPED(receiver_close) struct receiver receiver = {.folder = -1, .file = -1};

    receiver.top = open(target, O_PATH | O_DIRECTORY | O_CLOEXEC);
    NEED((source = without_last_slashes(arena, source)) &&
         (target = without_last_slashes(arena, target)));
    receiver.name = is_whole_workspace(source) ? "." : path_name(source);
    if (receiver.top < 0) {
        const char *above = arena_strndup(arena, target, path_name(target) - target);

        NEED(above);
        receiver.name = path_name(target);
        if ((receiver.top = open(*above ? above : ".", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
            return fail_errno("cannot write %s", target);
    }
    snprintf(receiver.draft, sizeof(receiver.draft), ".bailey-cp-%d", getpid());
    TRY(client_request(client, "CopyOut",
                       json_pack("{ss ss}", "sandbox", sandbox, "path", source)));
    TRY(receive_files(client, &receiver));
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
    json_auto_t *defaults = json_pack("{si si}", "files", 0, "bytes", 0);
    NEED(json_object_update_missing(*summary, defaults) == 0);
    return 0;
}

/* The path after "ID:", which is cut off from it; or null for a path of the host. */
static char *split(char *word)
{
    char *end = word + strspn(word, "0123456789abcdef");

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
    TRY(client_open(&client));
    ACCESS_FILES_AS(caller->uid, caller->gid);
    int status = from ? copy_out(arena, &client, words[0], from, words[1], &summary)
                      : copy_in(arena, &client, words[1], words[0], to, &summary);
    TRY(status);
    if (options->json)
        TRY(json_write(STDOUT_FILENO, json_incref(summary)));
    return status;
}
