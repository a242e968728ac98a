#include "policy/question.h"

#include "base/text.h"
#include "netrules/url.h"

int question_parse(const char *text, struct question *out)
{
    static const struct question forms[] = {
        {QUESTION_READ, "read", NULL},       {QUESTION_WRITE, "write", NULL},
        {QUESTION_EXEC, "exec", NULL},       {QUESTION_CONNECT, "connect", NULL},
        {QUESTION_CONNECT, "request", NULL},
    };
    size_t length = strcspn(text, " ");
    const char *target = text + length + strspn(text + length, " ");

    if (memmem(text, length, "\u00a0", 2))
        return fail(EINVAL, "'%s' holds a no-break space; use plain spaces", text);
    ARRAY_EACH (form, forms) {
        if (*target && text_after(text, form->operation) == text + length) {
            *out = (struct question){form->kind, form->operation, target};
            return 0;
        }
    }
    if (!method_is_valid((struct blob){text, length}) || !strstr(target, "://"))
        return fail(EINVAL, "a question needs " QUESTION_FORM ", and '%s' is neither", text);
    *out = (struct question){QUESTION_CONNECT, "request", text};
    return 0;
}
