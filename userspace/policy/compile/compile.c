#include "policy/compile/compile.h"

#include <string.h>
#include <sys/param.h>

#include "base/path.h"
#include "match_path.h"
#include "netrules/address.h"
#include "policy/compile/automaton.h"
#include "policy/compile/entries.h"

struct tree_node {
    struct bly_node node;
    bool private; /* its rights are those of a private folder, and end where another place starts */
    bool has_children;
};

struct compiler {
    struct arena *scratch;
    struct entries entries;
    VEC(struct tree_node) tree;
    bool has_prefix[2][BLY_PREFIXES_MAX];
    struct automaton automaton;
};

/* Moves *at along an edge. A new node starts with the rules of the one above it. */
static int descend(struct compiler *compiler, uint32_t *at, const char *text, size_t length,
                   bool last)
{
    union bly_chunk chunk = {0};
    struct bly_entry *edge;

    memcpy(chunk.byte, text, length);
    TRY(entries_get(&compiler->entries, chunk.word, last ? *at : *at | BLY_SCOPE_MORE, &edge));
    if (edge->value == 0) {
        struct tree_node child = compiler->tree.at[*at];

        compiler->tree.at[*at].has_children = true;
        child.has_children = false;
        child.node.guard = 0;
        child.node.flags &= BLY_NODE_GRANTED;
        edge->value = compiler->tree.count;
        TRY(VEC_PUSH(compiler->scratch, &compiler->tree, child));
    }
    *at = edge->value;
    return 0;
}

static void note_below(struct bly_node *above, const struct path_rule *rule)
{
    if (rule->place != PLACE_NONE)
        above->flags |= BLY_NODE_PASSAGE;
    if (rule->effects & EFFECT(BLY_MAP))
        above->flags |= BLY_NODE_EXEC_BELOW;
    if ((rule->effects & EFFECTS_RESTRICT) && !above->guard)
        above->guard = rule->rule;
}

static void enter_place(struct tree_node *at, const struct path_rule *rule)
{
    enum place place = rule->place;

    if (at->private) {
        for (int effect = BLY_READ; effect <= BLY_MAP; effect++)
            at->node.rule[effect] = BLY_RULE_NONE;
        at->node.flags &= ~BLY_NODE_GRANTED;
    }
    at->private = place == PLACE_SCRATCH || place == PLACE_LAYERS;
    if (path_rule_is_granted(rule))
        at->node.flags |= BLY_NODE_GRANTED;
    if (place == PLACE_SHELL)
        at->node.flags |= BLY_NODE_PASSAGE;
}

static int add_path(struct compiler *compiler, const struct path_rule *rule)
{
    uint32_t at = BLY_ROOT_NODE;
    const char *name = rule->path;

    for (size_t length; (length = path_next(&name)); name += length) {
        note_below(&compiler->tree.at[at].node, rule);
        for (size_t done = 0; done < length; done += BLY_CHUNK)
            TRY(descend(compiler, &at, name + done, MIN(length - done, BLY_CHUNK),
                        length - done <= BLY_CHUNK));
    }
    struct tree_node *node = &compiler->tree.at[at];
    if (rule->place != PLACE_NONE && rule->place != PLACE_LINK)
        enter_place(node, rule);
    for (int effect = 0; effect < BLY_EFFECTS; effect++)
        if (rule->effects & EFFECT(effect))
            node->node.rule[effect] = rule->rule;
    return 0;
}

static int add_address(struct compiler *compiler, const struct address_rule *address,
                       uint8_t protocol, uint16_t rule, bool allows)
{
    unsigned shift = allows ? 0 : BLY_DENY_SHIFT;
    struct bly_entry *entry;

    TRY(entries_get(&compiler->entries, address->network.half,
                    bly_net_scope(address->prefix, protocol, address->port), &entry));
    if ((uint16_t)(entry->value >> shift) == BLY_RULE_NONE)
        entry->value |= (uint32_t)rule << shift;
    compiler->has_prefix[!bly_is_ipv4(&address->network)][address->prefix] = true;
    return 0;
}

static int add_addresses(struct compiler *compiler, const struct policy *policy)
{
    VEC_EACH (rule, &policy->rules) {
        uint16_t number = policy_rule_number(policy, rule);
        bool allows = rule->kind == RULE_NET_ALLOW;
        struct address_rule address;

        if (!rule_is_net(rule->kind) || host_rule_is(rule->text))
            continue;
        TRY(address_rule_parse(rule->text, allows, &address));
        if (address.tcp)
            TRY(add_address(compiler, &address, BLY_TCP, number, allows));
        if (address.udp)
            TRY(add_address(compiler, &address, BLY_UDP, number, allows));
    }
    return 0;
}

static union bly_cell *cell_at(union bly_page *pages, size_t index)
{
    return &pages[index / BLY_CELLS_PER_PAGE].cell[index % BLY_CELLS_PER_PAGE];
}

static void write_prefixes(const struct compiler *compiler, union bly_page *pages,
                           struct bly_layout *layout)
{
    size_t count = 0;

    for (int family = 0; family < 2; family++) {
        for (int prefix = 0; prefix < BLY_PREFIXES_MAX; prefix++) {
            if (!compiler->has_prefix[family][prefix])
                continue;
            cell_at(pages, layout->prefixes + count / 32)->prefixes[count % 32] = prefix;
            layout->prefix_count[family]++;
            count++;
        }
    }
}

static struct bly_entry with_leaf_marked(const struct compiler *compiler, struct bly_entry entry)
{
    if (entry.scope && !(entry.scope & BLY_SCOPE_NET) &&
        !compiler->tree.at[entry.value].has_children)
        entry.value |= BLY_NODE_LEAF;
    return entry;
}

static int lay_out(struct arena *arena, const struct compiler *compiler, struct bly_table *out)
{
    const struct automaton *automaton = &compiler->automaton;
    const struct entries *entries = &compiler->entries;
    struct bly_layout layout = {.hash_mask = entries->mask, .hash_seed = entries->seed};

    layout.nodes = entries->mask + 1;
    layout.row_nodes = layout.nodes + compiler->tree.count + 1;
    layout.prefixes = layout.row_nodes + automaton->nodes.count;
    size_t cell_pages =
        howmany(layout.prefixes + howmany(2 * BLY_PREFIXES_MAX, 32), BLY_CELLS_PER_PAGE);
    size_t page_count = cell_pages + automaton->rows.count;
    union bly_page *pages = arena_alloc(arena, page_count, sizeof(*pages));

    NEED(pages);
    for (size_t i = 0; entries->cells && i <= entries->mask; i++)
        cell_at(pages, i)->entry = with_leaf_marked(compiler, entries->cells[i]);
    for (size_t i = 0; i < compiler->tree.count; i++)
        cell_at(pages, layout.nodes + i)->node = compiler->tree.at[i].node;
    cell_at(pages, layout.row_nodes - 1)->sieve = automaton->sieve;
    for (size_t i = 0; i < automaton->nodes.count; i++)
        cell_at(pages, layout.row_nodes + i)->node = automaton->nodes.at[i];
    for (size_t i = 0; i < automaton->rows.count; i++)
        pages[cell_pages + i] = automaton->rows.at[i];
    layout.rows = automaton->rows.count ? cell_pages : 0;
    write_prefixes(compiler, pages, &layout);
    *out = (struct bly_table){layout, pages, page_count};
    return 0;
}

int compile(struct arena *arena, const path_rules *paths, const struct policy *policy,
            struct bly_table *out)
{
    SCOPED_ARENA scratch = {0};
    struct compiler compiler = {.scratch = &scratch, .entries.arena = &scratch};

    TRY(VEC_RESERVE(&scratch, &compiler.tree, paths->count + paths->count / 2));
    while (compiler.tree.count <= BLY_ROOT_NODE)
        TRY(VEC_PUSH(&scratch, &compiler.tree, (struct tree_node){0}));
    VEC_EACH (rule, paths)
        if (!rule->pattern)
            TRY(add_path(&compiler, rule));
    if (policy)
        TRY(add_addresses(&compiler, policy));
    TRY(automaton_build(&scratch, paths, &compiler.automaton));
    return lay_out(arena, &compiler, out);
}
