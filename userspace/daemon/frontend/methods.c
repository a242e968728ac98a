/* The table of methods, and those that only pass a request on. */
#include "daemon/frontend/methods.h"

#include "base/text.h"
#include "policy/flat.h"
#include "policy/parse.h"

/* YAML is parsed here, so that root sees only a list of lines. */
static int parse_text(json_t *policy)
{
    const char *text = json_member(policy, "text");
    json_t *rules = json_object_get(policy, "rules");
    json_auto_t *lines = json_array();
    SCOPED_ARENA arena = {0};
    struct policy parsed = {.arena = &arena};
    strings uses = {0};

    if (!text)
        return 0;
    TRY(policy_parse(&parsed, "text", (struct blob){text, strlen(text)}, LAYER_FILE, &uses));
    if (uses.count)
        return fail(EPERM, "a policy's text cannot use files; install it, and give its name");
    TRY(policy_flatten(&parsed, lines));
    NEED((!rules || json_array_extend(lines, rules) == 0) &&
         json_object_set(policy, "rules", lines) == 0);
    return json_object_del(policy, "text");
}

int request_from_message(const char *op, const void *message, json_t **out)
{
    json_auto_t *request = NULL;

    TRY(message_to_json(message, &request));
    TRY(parse_text(json_object_get(request, "policy")));
    NEED(json_object_set_new(request, "op", json_string(op)) == 0);
    *out = json_incref(request);
    return 0;
}

static int on_attached(struct call *call, struct message *answer)
{
    if (json_count(answer->json, "protocol") < SESSION_PROTOCOL)
        return version_1_serve(call, call->on_attached);
    return call->on_attached(call);
}

int session_attach(struct call *call, call_step *then)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(call->types->input, "sandbox");
    json_t *request = json_pack("{ss ss}", "op", "attach", "sandbox",
                                *(char **)((char *)call->first + field->offset));

    if (!request)
        return fail(EILSEQ, "the sandbox's id is not UTF-8");
    call->busy = true;
    call->on_attached = then;
    return call_ask_manager(call, request, on_attached);
}

static int pass_on(struct call *call, const char *op, const void *message, answer_handler *then)
{
    json_t *request;

    TRY(request_from_message(op, message, &request));
    return call_ask_manager(call, request, then);
}

static int reply(struct call *call, struct message *answer)
{
    TRY(call_send_json(call, answer->json));
    return call_finish(call, 0);
}

/* Until the client has its id, the sandbox ends with the session. */
static int on_created(struct call *call, struct message *answer)
{
    TRY(call_ask(call, json_pack("{ss}", "op", "keep"), NULL, 0, reply));
    return reply(call, answer);
}

static int create(struct call *call, void *message)
{
    return pass_on(call, "claim", message, on_created);
}

static int fork_sandbox(struct call *call, void *message)
{
    return pass_on(call, "fork", message, on_created);
}

/* For a method that is one request to the manager. */
static int on_link(struct call *call, void *message)
{
    return pass_on(call, call->method->op, message, reply);
}

static int on_event(struct call *call, struct message *answer)
{
    if (json_flag(answer->json, "end"))
        return call_finish(call, 0);
    return call_send_json(call, answer->json);
}

static int watch(struct call *call, void *message)
{
    return pass_on(call, "watch", message, on_event);
}

/* For a method that is one request in a session. */
static int ask_in_session(struct call *call)
{
    json_t *request;

    TRY(request_from_message(call->method->op, call->first, &request));
    return call_ask(call, request, NULL, 0, reply);
}

static int in_session(struct call *call, void *message)
{
    (void)message;
    return session_attach(call, ask_in_session);
}

const struct method *method_find(const char *name)
{
    static const struct method plain[] = {
        {.name = "Create", .on_message = create},
        {.name = "Fork", .on_message = fork_sandbox},
        {.name = "List", .on_message = on_link, .op = "list"},
        {.name = "Update", .on_message = on_link, .op = "update"},
        {.name = "Answer", .on_message = on_link, .op = "answer"},
        {.name = "Pause", .on_message = on_link, .op = "pause"},
        {.name = "Resume", .on_message = on_link, .op = "resume"},
        {.name = "CreateSnapshot", .on_message = on_link, .op = "snapshot"},
        {.name = "ListSnapshots", .on_message = on_link, .op = "snapshots"},
        {.name = "RemoveSnapshot", .on_message = on_link, .op = "forget"},
        {.name = "GetTokens", .on_message = on_link, .op = "tokens"},
        {.name = "GetUsage", .on_message = in_session, .op = "usage"},
        {.name = "Watch", .on_message = watch},
        {.name = "Remove", .on_message = in_session, .op = "remove"},
        {.name = "Start", .on_message = in_session, .op = "start"},
        {.name = "Kill", .on_message = in_session, .op = "kill"},
        {.name = "ListProcesses", .on_message = in_session, .op = "processes"},
    };
    static const struct method *const others[] = {
        &method_run,         &method_exec,        &method_attach,     &method_copy_in,
        &method_copy_out,    &method_stat,        &method_list_files, &method_rename,
        &method_remove_file, &method_watch_files, &method_connect};

    ARRAY_EACH (method, plain)
        if (text_is(method->name, name))
            return method;
    for (size_t i = 0; i < sizeof(others) / sizeof(void *); i++)
        if (text_is(others[i]->name, name))
            return others[i];
    return NULL;
}
