/*
 * The patterns go into a trie, one for each kind of rule, which is then made deterministic by
 * the subset construction. The automaton reads "name/name/" and is asked at the end of each name
 * which patterns match there.
 */
#include "policy/compile/automaton.h"

#include "base/text.h"
#include "policy/compile/entries.h"
#include "policy/compile/sieve.h"

/* Steps of construction, which bound its time and memory as the budget of states does not. */
#define WORK_MAX 20000000

/* Labels beyond the bytes. These edges are taken without reading anything. */
enum {
    STAR = 256, /* to a position that loops on any byte but a slash */
    ANYTHING,   /* to one that loops on any byte */
    FOLDERS,    /* to one that loops on whole names */
    MID_NAME,   /* the position inside that loop, which follows its FOLDERS position */
    ROOT,
    OTHER, /* any byte that no edge names */
};

struct position {
    uint32_t child, sibling; /* 0 for none */
    uint32_t seen;           /* the last set that took it */
    uint16_t label;
    uint16_t accepts; /* a rule whose pattern ends here */
    uint16_t guard;   /* a restricting rule that has begun to match here */
    uint8_t effects;
};

typedef VEC(uint32_t) position_set;

struct builder {
    struct arena *arena, *scratch;
    struct automaton *automaton;
    VEC(struct position) positions;
    VEC(position_set) states;
    struct entries known; /* from the hash of a set to its state */
    position_set next;
    uint32_t generation;
    size_t work;
};

static int over_budget(void)
{
    return fail(E2BIG,
                "the patterns need more than the budget of %d automaton states; use fewer "
                "rules that have several wildcards",
                BLY_STATES_MAX);
}

/* Moves *at along the edge with this label, which is made if need be. */
static int descend(struct builder *builder, uint32_t *at, uint16_t label,
                   const struct path_rule *rule)
{
    uint32_t child = builder->positions.at[*at].child;

    for (; child; child = builder->positions.at[child].sibling) {
        const struct position *position = &builder->positions.at[child];

        if (position->label == label && position->effects == rule->effects) {
            *at = child;
            return 0;
        }
    }
    if (builder->positions.count > 16UL * BLY_STATES_MAX)
        return over_budget();
    struct position made = {
        .sibling = builder->positions.at[*at].child,
        .label = label,
        .guard = rule->effects & EFFECTS_RESTRICT ? rule->rule : 0,
        .effects = rule->effects,
    };
    builder->positions.at[*at].child = builder->positions.count;
    *at = builder->positions.count;
    TRY(VEC_PUSH(builder->scratch, &builder->positions, made));
    if (label != FOLDERS)
        return 0;
    return VEC_PUSH(builder->scratch, &builder->positions,
                    (struct position){.label = MID_NAME, .effects = rule->effects});
}

static uint16_t next_label(const char **cursor, bool starts_name)
{
    size_t stars = strspn(*cursor, "*");

    if (stars == 0)
        return (unsigned char)*(*cursor)++;
    *cursor += stars;
    if (stars == 1)
        return STAR;
    if (!starts_name || **cursor != '/')
        return ANYTHING;
    (*cursor)++;
    return FOLDERS;
}

static int insert(struct builder *builder, const struct path_rule *rule)
{
    uint32_t at = 0;

    TRY(descend(builder, &at, ROOT, rule));
    for (const char *byte = rule->path + 1; *byte; byte++)
        TRY(descend(builder, &at, (unsigned char)*byte, rule));
    if (!text_is(rule->path, "/"))
        TRY(descend(builder, &at, '/', rule));
    for (const char *cursor = rule->pattern; *cursor;) {
        bool starts_name = cursor == rule->pattern || cursor[-1] == '/';

        TRY(descend(builder, &at, next_label(&cursor, starts_name), rule));
    }
    if (!builder->positions.at[at].accepts)
        builder->positions.at[at].accepts = rule->rule;
    return 0;
}

static int take(struct builder *builder, uint32_t index)
{
    struct position *position = &builder->positions.at[index];

    if (position->seen == builder->generation)
        return 0;
    position->seen = builder->generation;
    return VEC_PUSH(builder->scratch, &builder->next, index);
}

/* Takes the children of a position whose labels lie in a range. */
static int take_children(struct builder *builder, uint32_t index, uint16_t low, uint16_t high)
{
    const struct position *positions = builder->positions.at;

    for (uint32_t child = positions[index].child; child; child = positions[child].sibling) {
        builder->work++;
        if (positions[child].label >= low && positions[child].label <= high)
            TRY(take(builder, child));
    }
    return 0;
}

/* A root with only a double star after it. Without it, the start is like any folder below. */
static bool is_spent(const struct position *positions, uint32_t index)
{
    const struct position *child = &positions[positions[index].child];

    return positions[index].label == ROOT && child->label == FOLDERS && !child->sibling;
}

/*
 * A pattern that has reached its final star matches whatever follows, so no other pattern of
 * its kind matters any more. Forgetting those keeps "*a*", "*b*", ... from needing a state for
 * every combination.
 */
static void drop_outdone(struct builder *builder)
{
    const struct position *positions = builder->positions.at;
    uint32_t winner[256] = {0};
    size_t kept = 0;

    VEC_EACH (index, &builder->next) {
        const struct position *position = &positions[*index];

        if (position->label == STAR && position->accepts && !winner[position->effects])
            winner[position->effects] = *index;
    }
    VEC_EACH (index, &builder->next) {
        uint32_t best = winner[positions[*index].effects];

        if ((!best || best == *index) && !is_spent(positions, *index))
            builder->next.at[kept++] = *index;
    }
    builder->next.count = kept;
}

static int compare_indices(const void *left, const void *right)
{
    return (int)*(const uint32_t *)left - (int)*(const uint32_t *)right;
}

static int add_state(struct builder *builder)
{
    position_set set = {.count = builder->next.count};

    if (builder->states.count == BLY_STATES_MAX)
        return over_budget();
    NEED(set.at = arena_alloc(builder->scratch, set.count, sizeof(*set.at)));
    for (size_t i = 0; i < set.count; i++)
        set.at[i] = builder->next.at[i];
    TRY(VEC_PUSH(builder->scratch, &builder->states, set));
    return (int)builder->states.count - 1;
}

/* Completes the set being gathered, and returns its state. */
static int settle(struct builder *builder)
{
    position_set *next = &builder->next;
    __u64 key[2] = {0, 0};
    struct bly_entry *entry;

    if (next->count == 0)
        return BLY_STATE_DEAD;
    for (size_t i = 0; i < next->count; i++)
        TRY(take_children(builder, next->at[i], STAR, FOLDERS));
    builder->work += next->count;
    if (builder->work > WORK_MAX)
        return over_budget();
    qsort(next->at, next->count, sizeof(*next->at), compare_indices);
    drop_outdone(builder);
    VEC_EACH (index, next)
        key[0] = (key[0] ^ *index) * 0x100000001b3ULL;

    for (;; key[1]++) {
        TRY(entries_get(&builder->known, key, next->count, &entry));
        if (entry->value == 0) {
            int state = add_state(builder);

            TRY(state);
            entry->value = state;
        }
        if (!memcmp(builder->states.at[entry->value].at, next->at, next->count * sizeof(uint32_t)))
            return (int)entry->value;
    }
}

static void begin_set(struct builder *builder)
{
    builder->generation++;
    builder->next.count = 0;
}

static int transition(struct builder *builder, position_set from, uint16_t byte)
{
    begin_set(builder);
    VEC_EACH (index, &from) {
        uint16_t label = builder->positions.at[*index].label;

        if (label == ANYTHING || (byte != '/' && (label == STAR || label == MID_NAME)))
            TRY(take(builder, *index));
        else if (label == FOLDERS && byte != '/')
            TRY(take(builder, *index + 1));
        else if (label == MID_NAME)
            TRY(take(builder, *index - 1));
        if (byte != OTHER)
            TRY(take_children(builder, *index, byte, byte));
    }
    return settle(builder);
}

/* Returns the number of the node that says what a set has matched; 0 says nothing. */
static int add_node(struct builder *builder, position_set set)
{
    struct bly_node node = {0};
    bool any = false;

    VEC_EACH (index, &set) {
        const struct position *position = &builder->positions.at[*index];

        any |= position->accepts || position->guard;
        if (!node.guard)
            node.guard = position->guard;
        for (int effect = 0; effect < BLY_EFFECTS; effect++)
            if ((position->effects & EFFECT(effect)) && !node.rule[effect])
                node.rule[effect] = position->accepts;
    }
    if (!any)
        return 0;
    TRY(VEC_PUSH(builder->arena, &builder->automaton->nodes, node));
    return (int)builder->automaton->nodes.count - 1;
}

static int add_row(struct builder *builder, position_set set)
{
    const struct position *positions = builder->positions.at;
    bool named[OTHER] = {['/'] = true};
    union bly_page row;
    int other = transition(builder, set, OTHER), node = add_node(builder, set);

    TRY(other);
    TRY(node);
    VEC_EACH (index, &set)
        for (uint32_t child = positions[*index].child; child; child = positions[child].sibling)
            named[positions[child].label] = true;
    row.next[BLY_COLUMN_NODE] = node;
    for (int byte = 1; byte < 256; byte++) {
        int state = named[byte] ? transition(builder, set, byte) : other;

        TRY(state);
        row.next[byte] = state;
    }
    return VEC_PUSH(builder->arena, &builder->automaton->rows, row);
}

static bool is_idle(const union bly_page *row, size_t state)
{
    for (int byte = 1; byte < 256; byte++)
        if (byte != '/' && row->next[byte] != state)
            return false;
    return true;
}

/* Most names match no pattern from their first byte on, and the rest of them need not be read. */
static int mark_idle_states(struct builder *builder)
{
    const struct automaton *automaton = builder->automaton;
    bool *idle = arena_alloc(builder->scratch, automaton->rows.count, sizeof(*idle));

    NEED(idle);
    for (size_t state = 0; state < automaton->rows.count; state++)
        idle[state] = is_idle(&automaton->rows.at[state], state);
    VEC_EACH (row, &automaton->rows)
        for (int byte = 1; byte < 256; byte++)
            row->next[byte] |= byte != '/' && idle[row->next[byte]] ? BLY_STATE_IDLE : 0;
    return 0;
}

int automaton_build(struct arena *arena, const path_rules *rules, struct automaton *out)
{
    SCOPED_ARENA scratch = {0};
    struct automaton automaton = {0};
    struct builder builder = {
        .arena = arena, .scratch = &scratch, .automaton = &automaton, .known.arena = &scratch};

    TRY(VEC_PUSH(&scratch, &builder.positions, (struct position){0}));
    VEC_EACH (rule, rules)
        if (rule->pattern)
            TRY(insert(&builder, rule));

    if (builder.positions.count > 1) {
        TRY(VEC_PUSH(arena, &automaton.nodes, (struct bly_node){0}));
        TRY(add_state(&builder));
        begin_set(&builder);
        TRY(take_children(&builder, 0, ROOT, ROOT));
        TRY(settle(&builder));
        /* What is live before any name has matched is live in every folder: it guards none. */
        VEC_EACH (index, &builder.next)
            builder.positions.at[*index].guard = 0;
    }
    for (size_t state = 0; state < builder.states.count; state++)
        TRY(add_row(&builder, builder.states.at[state]));
    TRY(mark_idle_states(&builder));
    TRY(sieve_make(&scratch, &automaton));
    *out = automaton;
    return 0;
}
