#include "netrules/egress_message.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"

/* A label may hold a file's name, which need not be UTF-8. */
static json_t *pack_label(const char *label)
{
    json_t *json = json_string(label);

    return json ? json : json_text(label);
}

static int pack_rules(const struct egress *egress, json_t *json)
{
    VEC_EACH (rule, &egress->rules)
        NEED(json_array_append_new(json_object_get(json, "rules"),
                                   json_pack("[i s o I b]", rule->role, rule->text,
                                             pack_label(rule->label), (json_int_t)rule->secret,
                                             rule->only)) == 0);
    VEC_EACH (label, &egress->labels)
        NEED(json_array_append_new(json_object_get(json, "labels"), pack_label(*label)) == 0);
    return 0;
}

int egress_pack(const struct egress *egress, json_t **json, int *table_fd)
{
    const struct bly_table *table = &egress->table;
    SCOPED_FD fd = memfd_create("bailey-table", MFD_CLOEXEC);
    json_auto_t *packed = json_pack("{s[] s[]}", "rules", "labels");

    NEED(packed);
    if (fd < 0)
        return fail_errno("cannot make a memory file");
    TRY(fd_write_all(fd, &table->layout, sizeof(table->layout)));
    TRY(fd_write_all(fd, table->pages, table->page_count * sizeof(*table->pages)));
    TRY(pack_rules(egress, packed));
    *json = TAKE(packed);
    *table_fd = fd_take(&fd);
    return 0;
}

static int unpack_table(struct arena *arena, int fd, struct bly_table *table)
{
    struct stat status;

    ssize_t got = fstat(fd, &status) < 0 || lseek(fd, 0, SEEK_SET) < 0
                      ? -1
                      : read(fd, &table->layout, sizeof(table->layout));
    if (got < 0)
        return fail_errno("cannot read the address table");
    if (got != sizeof(table->layout))
        return fail(EBADMSG, "the address table is missing");
    ssize_t size = status.st_size - (ssize_t)sizeof(table->layout);
    union bly_page *pages = arena_alloc(arena, size, 1);

    NEED(pages);
    if ((got = read(fd, pages, size)) < 0)
        return fail_errno("cannot read the address table");
    if (got != size)
        return fail(EBADMSG, "the address table is cut short");
    table->pages = pages;
    table->page_count = size / sizeof(*pages);
    return 0;
}

static int unpack_rule(struct arena *arena, json_t *json, struct egress *egress)
{
    const char *text, *label;
    json_int_t secret;
    int role, only;

    if (json_unpack(json, "[i s s I b]", &role, &text, &label, &secret, &only) < 0)
        return fail(EBADMSG, "a rule is malformed");
    struct egress_rule rule = {.role = role,
                               .text = arena_strdup(arena, text),
                               .label = arena_strdup(arena, label),
                               .secret = secret,
                               .only = only};
    NEED(rule.text && rule.label);
    return egress_add(arena, egress, rule);
}

int egress_unpack(struct arena *arena, const json_t *json, int table_fd, struct egress *out)
{
    struct egress egress = {0};
    json_t *item;
    size_t index;

    TRY(unpack_table(arena, table_fd, &egress.table));
    json_array_foreach (json_object_get(json, "rules"), index, item)
        TRY(unpack_rule(arena, item, &egress));
    json_array_foreach (json_object_get(json, "labels"), index, item) {
        const char *label = json_is_string(item) ? json_string_value(item) : "unknown";

        NEED(label = arena_strdup(arena, label));
        TRY(VEC_PUSH(arena, &egress.labels, label));
    }
    *out = egress;
    return 0;
}
