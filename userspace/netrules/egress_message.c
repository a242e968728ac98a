#include "netrules/egress_message.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/event.h"
#include "base/fd.h"
#include "base/json.h"

#define TABLE_BYTES_MAX (256 << 20)

/* The file has the table's pages, and then its layout. */
int table_pack(const struct bly_table *table)
{
    SCOPED_FD file = memfd_create("bailey-table", MFD_CLOEXEC);

    if (file < 0)
        return fail_errno("cannot make a memory file");
    TRY(fd_write_all(file, table->pages, table->page_count * sizeof(*table->pages)));
    TRY(fd_write_all(file, &table->layout, sizeof(table->layout)));
    return fd_take(&file);
}

int table_unpack(struct arena *arena, int file, struct bly_table *table)
{
    struct blob bytes;

    if (lseek(file, 0, SEEK_SET) < 0)
        return fail_errno("cannot read the table");
    TRY(fd_read_all(arena, file, TABLE_BYTES_MAX, &bytes));
    if (bytes.size % sizeof(*table->pages) != sizeof(table->layout))
        return fail(EBADMSG, "the table is cut short");
    table->pages = (const void *)bytes.data;
    table->page_count = bytes.size / sizeof(*table->pages);
    memcpy(&table->layout, table->pages + table->page_count, sizeof(table->layout));
    return 0;
}

static int pack_rules(const struct egress *egress, json_t *json)
{
    VEC_EACH (rule, &egress->rules)
        NEED(json_array_append_new(json_object_get(json, "rules"),
                                   json_pack("[i s o I b s b]", rule->role, rule->text,
                                             json_utf8(rule->label), (json_int_t)rule->secret,
                                             rule->only, rule->query ?: "", rule->of_login)) == 0);
    VEC_EACH (label, &egress->labels)
        NEED(json_array_append_new(json_object_get(json, "labels"), json_utf8(*label)) == 0);
    return 0;
}

int egress_pack(const struct egress *egress, json_t **json, int *table_fd)
{
    json_auto_t *packed = json_pack("{s[] s[]}", "rules", "labels");

    NEED(packed);
    TRY(pack_rules(egress, packed));
    TRY(*table_fd = table_pack(&egress->table));
    *json = TAKE(packed);
    return 0;
}

static int unpack_rule(struct arena *arena, json_t *json, struct egress *egress)
{
    const char *text, *label, *query;
    json_int_t secret;
    int role, only, of_login;

    if (json_unpack(json, "[i s s I b s b]", &role, &text, &label, &secret, &only, &query,
                    &of_login) < 0)
        return fail(EBADMSG, "a rule is malformed");
    struct egress_rule rule = {.role = role,
                               .text = arena_strdup(arena, text),
                               .label = arena_strdup(arena, label),
                               .secret = secret,
                               .only = only,
                               .of_login = of_login};
    NEED(rule.text && rule.label);
    if (*query)
        NEED(rule.query = arena_strdup(arena, query));
    return egress_add(arena, egress, rule);
}

int egress_unpack(struct arena *arena, const json_t *json, int table_fd, struct egress *out)
{
    struct egress egress = {0};

    TRY(table_unpack(arena, table_fd, &egress.table));
    JSON_EACH (item, json_object_get(json, "rules"))
        TRY(unpack_rule(arena, item, &egress));
    JSON_EACH (item, json_object_get(json, "labels")) {
        const char *label = json_string_value(item) ?: "unknown";

        NEED(label = arena_strdup(arena, label));
        TRY(VEC_PUSH(arena, &egress.labels, label));
    }
    *out = egress;
    return 0;
}
