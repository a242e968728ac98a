#include "mcp/tools.h"

EMBED(tool_descriptions, "userspace/mcp/tools.json")

json_t *mcp_list_tools(void)
{
    return json_loads(tool_descriptions().data, 0, NULL);
}

/* Clients that know no structured content show the text, which says the same. */
int tool_answer(struct tool_call *call, json_t *structured, bool failed)
{
    SCOPED_FREE char *text = structured ? json_dumps(structured, 0) : NULL;

    NEED(text);
    NEED(call->result = json_pack("{s[{ss ss}] sO sb}", "content", "type", "text", "text", text,
                                  "structuredContent", structured, "isError", failed));
    return 0;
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
        if (text_is(type, "string") ? !json_is_string(value) : !json_is_number(value))
            return fail(EINVAL, "'%s' must be a %s", key,
                        text_is(type, "string") ? type : "number");
        if (json_is_string(value) && !text_has_word("content stdin", ' ', key) &&
            strlen(json_string_value(value)) != json_string_length(value))
            return fail(EINVAL, "'%s' may not hold a NUL", key);
    }
    JSON_EACH (required, json_object_get(schema, "required"))
        if (!json_object_get(arguments, json_string_value(required)))
            return fail(EINVAL, "the argument '%s' is missing", json_string_value(required));
    return 0;
}

int mcp_call_tool(const char *name, struct tool_call *call)
{
    static const struct {
        const char *name;
        int (*call)(struct tool_call *call);
    } tools[] = {
        {"run_code", tool_run_code},           {"run_cell", tool_run_cell},
        {"run_command", tool_run_command},     {"read_file", tool_read_file},
        {"write_file", tool_write_file},       {"list_files", tool_list_files},
        {"start_command", tool_start_command}, {"read_output", tool_read_output},
        {"kill_command", tool_kill_command},   {"list_processes", tool_list_processes},
    };
    json_auto_t *descriptions = mcp_list_tools();

    NEED(descriptions);
    JSON_EACH (description, descriptions)
        if (text_is(json_member(description, "name"), name))
            TRY(check_arguments(json_object_get(description, "inputSchema"), call->arguments));
    ARRAY_EACH (tool, tools)
        if (text_is(tool->name, name))
            return tool->call(call);
    return fail(ENOSYS, "there is no tool '%s'", name);
}
