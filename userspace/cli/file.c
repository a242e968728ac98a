/* `bailey file`: the files of a running sandbox, as its own commands could reach them. */
#include <time.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/remote.h"
#include "cli/target.h"
#include "cli/verbs.h"

/* Reaches the sandbox, for a verb that takes its id and from `least` to `most` paths. */
static int reach(const struct options *options, const struct caller *caller, int least, int most,
                 struct client *client)
{
    if (options->word_count <= least || options->word_count > 1 + most)
        return fail(EINVAL, "it needs a sandbox's id, and then %s",
                    most == 2 ? "two paths"
                    : least   ? "one path"
                              : "one path at most");
    for (char **path = options->words + 1; *path; path++)
        if (!**path)
            return fail(EINVAL, "the path is empty");
    return target_reach(options->words[0], caller, client);
}

/* The request has the members of all these methods, and each takes its own. */
static int begin(const struct options *options, const struct caller *caller, const char *method,
                 int least, int most, struct client *client)
{
    char *const *words = options->words;

    TRY(reach(options, caller, least, most, client));
    return client_request(client, method,
                          json_pack("{ss ss ss sb sb}", "sandbox", words[0], "path",
                                    words[1] ?: ".", "to", most == 2 ? words[2] : "", "recursive",
                                    options->recursive, "follow", text_is(method, "CopyOut")));
}

int verb_file_read(struct options *options, const struct caller *caller)
{
    ProtobufCMessage *message;
    SCOPED_CLIENT(client);
    int result;

    TRY(begin(options, caller, "CopyOut", 1, 1, &client));
    while ((result = client_receive(&client, true, &message)) > 0) {
        const Bailey__V1__FileChunk *chunk = (Bailey__V1__FileChunk *)message;

        if (chunk->folder || *chunk->skipped)
            return fail(EINVAL, "cannot read %s: %s", chunk->path,
                        chunk->folder ? "it is a folder" : chunk->skipped);
        TRY(fd_write_all(STDOUT_FILENO, chunk->data.data, chunk->data.len));
    }
    return result;
}

int verb_file_write(struct options *options, const struct caller *caller)
{
    Bailey__V1__FileChunk chunk = BAILEY__V1__FILE_CHUNK__INIT;
    uint8_t buffer[API_CHUNK_SIZE];
    SCOPED_CLIENT(client);
    ssize_t got;

    TRY(reach(options, caller, 1, 1, &client));
    TRY(client_begin(&client, "CopyIn"));
    chunk.path = options->words[1];
    do {
        if ((got = read(STDIN_FILENO, buffer, sizeof(buffer))) < 0)
            return fail_errno("cannot read standard input");
        chunk.data = (ProtobufCBinaryData){got, buffer};
        TRY(remote_send_chunk(&client, options->words[0], &chunk, true));
        chunk.path = "";
    } while (got > 0);
    client_end_input(&client);
    return client_reply(&client, NULL);
}

static void print_info(const json_t *info)
{
    time_t modified = (time_t)(json_count(info, "modified_ns") / 1000000000);
    const char *target = json_member(info, "symlink");
    char time[32] = "";
    struct tm parts;

    if (json_member(info, "skipped"))
        return say("%s: %s", json_member(info, "path"), json_member(info, "skipped"));
    if (gmtime_r(&modified, &parts))
        strftime(time, sizeof(time), "%FT%TZ", &parts);
    print_line(stdout, "%-7s  %03o  %11zu  %s  %s%s%s", json_member(info, "kind") ?: "",
               (unsigned)json_count(info, "mode"), (size_t)json_count(info, "size"), time,
               json_member(info, "path") ?: "", target ? " -> " : "", target ?: "");
}

/* Returns 1 with the next reply in `out`, and 0 after the last. */
static int receive(struct client *client, json_t **out)
{
    ProtobufCMessage *message;
    int result = client_receive(client, true, &message);

    json_decref(TAKE(*out));
    return result <= 0 ? result : message_to_json(message, out) ?: 1;
}

static int describe(const struct options *options, const struct caller *caller, bool is_list)
{
    json_auto_t *list = json_array();
    json_auto_t *info = NULL;
    SCOPED_CLIENT(client);
    int result;

    TRY(begin(options, caller, is_list ? "ListFiles" : "Stat", !is_list, 1, &client));
    while ((result = receive(&client, &info)) > 0) {
        TRY(remote_fill(info, json_pack("{si si si}", "size", 0, "mode", 0, "modified_ns", 0)));
        if (options->json)
            NEED(json_array_append(list, info) == 0);
        else
            print_info(info);
    }
    if (result < 0 || !options->json)
        return result;
    return json_write(STDOUT_FILENO, json_incref(is_list ? list : json_array_get(list, 0)));
}

int verb_file_list(struct options *options, const struct caller *caller)
{
    return describe(options, caller, true);
}

int verb_file_stat(struct options *options, const struct caller *caller)
{
    return describe(options, caller, false);
}

int verb_file_rename(struct options *options, const struct caller *caller)
{
    SCOPED_CLIENT(client);

    return begin(options, caller, "Rename", 2, 2, &client) ?: client_reply(&client, NULL);
}

int verb_file_remove(struct options *options, const struct caller *caller)
{
    SCOPED_CLIENT(client);

    return begin(options, caller, "RemoveFile", 1, 1, &client) ?: client_reply(&client, NULL);
}

int verb_file_watch(struct options *options, const struct caller *caller)
{
    json_auto_t *change = NULL;
    SCOPED_CLIENT(client);
    int result;

    TRY(begin(options, caller, "WatchFiles", 0, 1, &client));
    while ((result = receive(&client, &change)) > 0) {
        if (!options->json)
            print_line(stdout, "%-8s  %s", json_member(change, "change") ?: "",
                       json_member(change, "path") ?: "");
        else if (json_dumpf(change, stdout, JSON_ENSURE_ASCII) == 0)
            putchar('\n');
        if (fflush(stdout) != 0)
            return fail_errno("cannot write the answer");
    }
    return result;
}
