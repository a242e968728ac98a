#include <ctype.h>

#include "author/proposer.h"
#include "base/text.h"

#define OMISSIONS_SHOWN 5

int proposer_omit(struct proposer *proposer, enum omission why, const char *target)
{
    strings *list = &proposer->omitted[why];

    if (list->count > OMISSIONS_SHOWN || strings_have(list, target))
        return 0;
    return VEC_PUSH(proposer->arena, list, target);
}

int proposer_add(struct proposer *proposer, enum rule_kind kind, const char *text)
{
    struct rule rule = {kind, text, {LAYER_FILE, OBSERVED_RULE}};
    struct policy trial = {.arena = proposer->arena};
    claims wanted = {0};

    NEED(text);
    if (!text_is_utf8(text) || policy_add_rule(&trial, rule) < 0 ||
        claims_read(&trial, proposer->caller, &wanted) < 0)
        return proposer_omit(proposer, OMIT_UNFIT, text);
    VEC_EACH (claim, &proposer->given)
        if (claim_covers(claim, wanted.at))
            return 0;
    return policy_add_rule(proposer->policy, rule);
}

bool name_is_temporary(const char *name, size_t length)
{
    size_t digits = 0, hex = 0, numerals = 0;

    for (size_t i = 0; i < length; i++) {
        bool digit = isdigit((unsigned char)name[i]);

        digits = digit ? digits + 1 : 0;
        hex = isxdigit((unsigned char)name[i]) ? hex + 1 : 0;
        numerals += digit;
        if (digits == 4 || (hex >= 8 && numerals))
            return true;
    }
    const char *mark = memmem(name, length, "tmp", 3);
    return (length && numerals == length) ||
           (mark && name + length - mark >= 9 && !memmem(name, length, "tmpfiles", 8));
}

static int write_notes(const struct proposer *proposer, strings *notes)
{
    static const char *const reasons[OMISSIONS] = {
        [OMIT_CREDENTIAL] = "Left out, as credentials",
        [OMIT_METADATA] = "Left out, as cloud metadata or link-local",
        [OMIT_BARRED] = "Left out, since a rule or the baseline forbids it",
        [OMIT_UNFIT] = "Left out, since no narrow rule fits",
        [OMIT_UNREACHED] = "Looked up, and never reached",
        [OMIT_SECRET] = "Secrets that were used, and need a source",
    };

    for (int why = 0; why < OMISSIONS; why++) {
        const strings *list = &proposer->omitted[why];
        const char *note = reasons[why];

        for (size_t i = 0; i < list->count; i++)
            NEED(note = arena_printf(proposer->arena, "%s%s %.200s", note, i ? "," : ":",
                                     i < OMISSIONS_SHOWN ? list->at[i] : "and more"));
        if (list->count)
            TRY(VEC_PUSH(proposer->arena, notes, note));
    }
    return 0;
}

int propose(const struct observations *observations, const struct live_run *run,
            const struct caller *caller, struct policy *policy, strings *notes)
{
    struct proposer proposer = {.arena = policy->arena,
                                .observations = observations,
                                .run = run,
                                .caller = caller,
                                .policy = policy};
    struct policy before;

    /* Claims point at rules, which move when the list grows. */
    TRY(policy_copy(policy, &before));
    TRY(claims_read(&before, caller, &proposer.given));
    TRY(propose_paths(&proposer));
    TRY(propose_network(&proposer));
    VEC_EACH (use, &observations->uses) {
        if (use->kind == USE_BARRED || use->kind == USE_METADATA)
            TRY(proposer_omit(&proposer, use->kind == USE_BARRED ? OMIT_BARRED : OMIT_METADATA,
                              use->target));
        if (use->kind == USE_SECRET && !policy_secret(policy, use->target))
            TRY(proposer_omit(&proposer, OMIT_SECRET, use->target));
    }
    return write_notes(&proposer, notes);
}
