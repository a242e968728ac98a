#include "cli/json_output.h"

#include <string.h>

#include "base/event.h"
#include "base/fd.h"

json_t *strings_to_json(const strings *list)
{
    json_auto_t *array = json_array();

    VEC_EACH (text, list)
        if (json_array_append_new(array, json_text(*text)) < 0)
            return NULL;
    return json_incref(array);
}

int json_write(int fd, json_t *value)
{
    SCOPED_FREE char *text =
        value ? json_dumps(value, JSON_INDENT(2) | JSON_REAL_PRECISION(9)) : NULL;

    json_decref(value);
    NEED(text);
    size_t length = strlen(text);
    text[length] = '\n';
    return fd_write_all(fd, text, length + 1);
}
