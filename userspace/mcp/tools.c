/* The tools of `bailey mcp`. mcp_tools.json describes them, and their arguments are checked by it.
 */
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/text.h"
#include "mcp/server.h"
#include "supervisor/workspace.h"

#define HEAD_SIZE 49152
#define TAIL_SIZE 16384
#define FILE_BYTES_MAX (4 << 20)
#define ARGUMENT_MAX 131072 /* the kernel's, with its NUL */
#define LISTED_MAX 1000
#define TIMEOUT_SECONDS 120
#define TIMEOUT_SECONDS_MAX 86400

EMBED(tool_descriptions, "userspace/mcp/tools.json")

json_t *mcp_list_tools(void)
{
    return json_loads(tool_descriptions().data, 0, NULL);
}

/* A model can use only so much, and a failure is told at the end; so the middle is dropped. */
struct excerpt {
    int pipe[2];
    size_t size, dropped;
    char kept[HEAD_SIZE + 2 * TAIL_SIZE];
};

struct capture {
    struct mcp *mcp;
    int input, poll;
    struct excerpt outputs[2];
};

static bool read_output(struct excerpt *output)
{
    if (output->size == sizeof(output->kept)) {
        memcpy(output->kept + HEAD_SIZE, output->kept + HEAD_SIZE + TAIL_SIZE, TAIL_SIZE);
        output->size -= TAIL_SIZE;
        output->dropped += TAIL_SIZE;
    }
    ssize_t got =
        read(output->pipe[0], output->kept + output->size, sizeof(output->kept) - output->size);
    output->size += got > 0 ? got : 0;
    return got > 0;
}

static void attend(void *context)
{
    struct capture *capture = context;

    ARRAY_EACH (output, capture->outputs)
        read_output(output);
    mcp_attend(capture->mcp);
}

static json_t *finish_output(struct excerpt *output)
{
    while (read_output(output))
        continue;
    if (!output->dropped)
        return json_from_bytes((struct blob){output->kept, output->size});
    json_auto_t *head = json_from_bytes((struct blob){output->kept, HEAD_SIZE});
    json_auto_t *tail =
        json_from_bytes((struct blob){output->kept + HEAD_SIZE, output->size - HEAD_SIZE});
    return head && tail ? json_sprintf("%s\n[%zu bytes left out]\n%s", json_string_value(head),
                                       output->dropped, json_string_value(tail))
                        : NULL;
}

static void capture_close(struct capture *capture)
{
    fd_close(&capture->input);
    fd_close(&capture->poll);
    ARRAY_EACH (output, capture->outputs) {
        fd_close(&output->pipe[0]);
        fd_close(&output->pipe[1]);
    }
}

static int capture_open(struct capture *capture, const json_t *input)
{
    struct epoll_event readable = {.events = EPOLLIN};

    capture->input =
        input ? memfd_create("input", MFD_CLOEXEC) : open("/dev/null", O_RDONLY | O_CLOEXEC);
    capture->poll = epoll_create1(EPOLL_CLOEXEC);
    if (capture->input < 0 ||
        epoll_ctl(capture->poll, EPOLL_CTL_ADD, capture->mcp->poll, &readable) < 0)
        return fail_errno("cannot set up the command's streams");
    TRY(fd_write_all(capture->input, json_string_value(input), json_string_length(input)));
    lseek(capture->input, 0, SEEK_SET);
    ARRAY_EACH (output, capture->outputs)
        if (pipe2(output->pipe, O_CLOEXEC) < 0 || fcntl(output->pipe[0], F_SETFL, O_NONBLOCK) < 0 ||
            epoll_ctl(capture->poll, EPOLL_CTL_ADD, output->pipe[0], &readable) < 0)
            return fail_errno("cannot set up the command's streams");
    return 0;
}

/* Clients that know no structured content show the text, which says the same. */
static int answer_with(json_t *structured, bool failed, json_t **out)
{
    SCOPED_FREE char *text = structured ? json_dumps(structured, 0) : NULL;

    NEED(text);
    NEED(*out = json_pack("{s[{ss ss}] sO sb}", "content", "type", "text", "text", text,
                          "structuredContent", structured, "isError", failed));
    return 0;
}

static int describe_run(const struct mcp *mcp, json_t *result, struct capture *capture,
                        json_t **out)
{
    json_auto_t *answer = json_pack("{so so}", "stdout", finish_output(&capture->outputs[0]),
                                    "stderr", finish_output(&capture->outputs[1]));
    bool failed = json_count(result, "exit_code") != 0;

    JSON_EACH (denial, json_object_get(result, "denials")) {
        json_object_del(denial, "time");
        json_object_del(denial, "sandbox");
        json_object_del(denial, "pid");
    }
    json_object_del(result, "microseconds");
    NEED(json_object_update(answer, result) == 0);
    if (failed && !mcp->box->plan.host->bpf_lsm)
        NEED(json_object_set_new(answer, "note",
                                 json_string("on this host, denials of files and programs are not "
                                             "listed; they show as errors in the output")) == 0);
    return answer_with(answer, failed, out);
}

static int run(struct mcp *mcp, const char *program, const char *flag, const char *code,
               const json_t *arguments, json_t **out)
{
    const json_t *given = json_object_get(arguments, "timeout_seconds");
    double seconds = given ? json_number_value(given) : TIMEOUT_SECONDS;
    SCOPED(capture_close)
    struct capture capture = {mcp, -1, -1, {{.pipe = {-1, -1}}, {.pipe = {-1, -1}}}};
    json_auto_t *result = NULL;

    if (seconds <= 0 || seconds > TIMEOUT_SECONDS_MAX)
        return fail(EINVAL, "timeout_seconds must be above 0, and a day at most");
    if (strlen(code) >= ARGUMENT_MAX)
        return fail(E2BIG, "that is more than 128 KiB; write it to a file, and run the file");
    json_auto_t *command = json_pack("{s[sss] sI}", "argv", program, flag, code, "timeout_ms",
                                     (json_int_t)MAX(seconds * 1000, 1));
    NEED(command);
    TRY(capture_open(&capture, json_object_get(arguments, "stdin")));
    TRY(job_run(&mcp->box->job, command,
                (int[]){capture.input, capture.outputs[0].pipe[1], capture.outputs[1].pipe[1]},
                (struct duty){capture.poll, attend, &capture}, &result));
    return describe_run(mcp, result, &capture, out);
}

static int run_command(struct mcp *mcp, const json_t *arguments, json_t **out)
{
    return run(mcp, "sh", "-c", json_member(arguments, "command"), arguments, out);
}

static int run_code(struct mcp *mcp, const json_t *arguments, json_t **out)
{
    static const char *const languages[][3] = {
        {"python", "python3", "-c"}, {"javascript", "node", "-e"}, {"shell", "sh", "-c"}};
    const char *name = json_member(arguments, "language") ?: "python";

    for (size_t i = 0; i < COUNT(languages); i++)
        if (text_is(languages[i][0], name))
            return run(mcp, languages[i][1], languages[i][2], json_member(arguments, "code"),
                       arguments, out);
    return fail(EINVAL, "the languages are python, javascript and shell");
}

static const char *picture_type(struct blob content)
{
    static const char *const marks[][2] = {
        {"\x89PNG\r\n\x1a\n", "image/png"}, {"\xff\xd8\xff", "image/jpeg"}, {"GIF8", "image/gif"}};

    for (size_t i = 0; i < COUNT(marks); i++)
        if (text_after(content.data, marks[i][0]))
            return marks[i][1];
    return NULL;
}

static int read_file(struct mcp *mcp, const json_t *arguments, json_t **out)
{
    const char *path = json_member(arguments, "path");
    SCOPED_FD fd = working_folder_open(&mcp->box->sandbox, path);
    SCOPED_ARENA arena = {0};
    struct blob content;

    TRY(fd);
    int result = fd_read_all(&arena, fd, FILE_BYTES_MAX, &content);
    if (result < 0)
        return fail_within(result, "%s", path);
    json_t *text = strlen(content.data) == content.size ? json_string(content.data) : NULL;
    json_t *item;
    if (text)
        item = json_pack("{ss so}", "type", "text", "text", text);
    else if (picture_type(content))
        item = json_pack("{ss ss so}", "type", "image", "mimeType", picture_type(content), "data",
                         json_string(base64_encode(&arena, content)));
    else
        item = json_pack("{ss s{ss ss so}}", "type", "resource", "resource", "uri", "bailey:file",
                         "mimeType", "application/octet-stream", "blob",
                         json_string(base64_encode(&arena, content)));
    NEED(*out = json_pack("{s[o]}", "content", item));
    return 0;
}

static int write_file(struct mcp *mcp, const json_t *arguments, json_t **out)
{
    const char *encoding = json_member(arguments, "encoding") ?: "utf-8";
    const json_t *given = json_object_get(arguments, "content");
    struct blob content = {json_string_value(given), json_string_length(given)};
    SCOPED_ARENA arena = {0};

    if (text_is(encoding, "base64") && strlen(content.data) == content.size)
        TRY(base64_decode(&arena, content.data, &content));
    else if (!text_is(encoding, "utf-8"))
        return fail(EINVAL, "the content must be utf-8 or base64");
    TRY(working_folder_write(&mcp->box->sandbox, json_member(arguments, "path"), content));
    json_auto_t *answer = json_pack("{sI}", "bytes", (json_int_t)content.size);
    return answer_with(answer, false, out);
}

static int list_files(struct mcp *mcp, const json_t *arguments, json_t **out)
{
    json_auto_t *answer = NULL;

    TRY(working_folder_list(&mcp->box->sandbox, json_member(arguments, "path") ?: ".", &answer));
    json_t *entries = json_object_get(answer, "files");
    size_t count = json_array_size(entries);
    for (size_t size = count; size > LISTED_MAX;)
        json_array_remove(entries, --size);
    JSON_EACH (entry, entries)
        json_object_del(entry, "mode");
    NEED(json_object_set_new(answer, "left_out",
                             json_integer((json_int_t)(count - json_array_size(entries)))) == 0);
    return answer_with(answer, false, out);
}

static int check_arguments(const json_t *schema, const json_t *arguments)
{
    const char *key;
    json_t *value;

    if (arguments && !json_is_object(arguments))
        return fail(EINVAL, "the arguments must be an object");
    json_object_foreach ((json_t *)arguments, key, value) {
        const char *type =
            json_member(json_object_get(json_object_get(schema, "properties"), key), "type");

        if (!type)
            return fail(EINVAL, "this tool has no argument '%s'", key);
        if (text_is(type, "number") ? !json_is_number(value) : !json_is_string(value))
            return fail(EINVAL, "'%s' must be a %s", key, type);
        if (json_is_string(value) && !text_has_word("content stdin", ' ', key) &&
            strlen(json_string_value(value)) != json_string_length(value))
            return fail(EINVAL, "'%s' may not hold a NUL", key);
    }
    JSON_EACH (required, json_object_get(schema, "required"))
        if (!json_object_get(arguments, json_string_value(required)))
            return fail(EINVAL, "the argument '%s' is missing", json_string_value(required));
    return 0;
}

int mcp_call_tool(struct mcp *mcp, const char *name, const json_t *arguments, json_t **out)
{
    static const struct {
        const char *name;
        int (*call)(struct mcp *mcp, const json_t *arguments, json_t **out);
    } tools[] = {
        {"run_code", run_code},     {"run_command", run_command}, {"read_file", read_file},
        {"write_file", write_file}, {"list_files", list_files},
    };
    json_auto_t *descriptions = mcp_list_tools();

    NEED(descriptions);
    JSON_EACH (description, descriptions)
        if (text_is(json_member(description, "name"), name))
            TRY(check_arguments(json_object_get(description, "inputSchema"), arguments));
    ARRAY_EACH (tool, tools)
        if (text_is(tool->name, name))
            return tool->call(mcp, arguments, out);
    return fail(ENOSYS, "there is no tool '%s'", name);
}
