#include "enforce/subordinate.h"

#include <pwd.h>
#include <sys/param.h>

#include "base/fd.h"
#include "base/replace.h"
#include "base/shortage.h"
#include "base/text.h"
#include "enforce/tool.h"

#define LIST_BYTES_MAX (64 << 20)

struct subordinate_ids subordinate_ids_of_sandbox(struct identity own)
{
    const uid_t blocks = SANDBOX_UID_FIRST + SANDBOX_UID_COUNT;
    uid_t first = blocks + own.uid % ((STORE_UID - blocks) / ID_BLOCK) * ID_BLOCK + 1;

    return (struct subordinate_ids){first, first, ID_BLOCK - 1};
}

/* Reads ":NUMBER" at *cursor. It is 0 if that is not there. */
static unsigned long read_field(const char **cursor)
{
    size_t digits = **cursor == ':' ? strspn(*cursor + 1, DIGITS) : 0;
    unsigned long number = digits && digits <= 10 ? strtoul(*cursor + 1, NULL, 10) : 0;

    *cursor += number ? digits + 1 : 0;
    return number;
}

unsigned subordinate_range_parse(const char *text, const char *name, uid_t uid, unsigned *first)
{
    unsigned longest = 0;
    char number[16];

    snprintf(number, sizeof(number), "%u", uid);
    for (const char *line = text; *line; line += strcspn(line, "\n"), line += *line != '\0') {
        const char *at = (*name ? text_after(line, name) : NULL) ?: text_after(line, number) ?: "";
        unsigned long start = read_field(&at), count = read_field(&at);

        if (start && strchr("\n", *at) && start + count < UINT32_MAX &&
            MIN(count, ID_BLOCK - 1) > longest) {
            *first = start;
            longest = MIN(count, ID_BLOCK - 1);
        }
    }
    return longest;
}

static int find(const struct caller *caller, struct subordinate_ids *out)
{
    const struct passwd *user = getpwuid(caller->uid);
    const char *name = user ? user->pw_name : "", *mapper;
    struct blob users, groups;
    SCOPED_ARENA arena = {0};

    *out = (struct subordinate_ids){0};
    if ((!caller->privileged && (!user || tool_find(&arena, "newuidmap", NULL, &mapper) < 0)) ||
        file_load(&arena, AT_FDCWD, "/etc/subuid", LIST_BYTES_MAX, &users) < 0 ||
        file_load(&arena, AT_FDCWD, "/etc/subgid", LIST_BYTES_MAX, &groups) < 0)
        return 0;
    unsigned user_count = subordinate_range_parse(users.data, name, caller->uid, &out->uid);
    unsigned group_count = subordinate_range_parse(groups.data, name, caller->uid, &out->gid);
    out->count = MIN(user_count, group_count);
    return 0;
}

int subordinate_ids_find(const struct caller *caller, struct subordinate_ids *out)
{
    return UNLESS_SHORT(find(caller, out));
}
