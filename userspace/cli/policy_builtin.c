/* `bailey policy presets` and `bailey policy schema`, which print what is built in. */
#include <unistd.h>

#include "base/text.h"
#include "cli/json_output.h"
#include "cli/verbs.h"
#include "policy/preset.h"

EMBED(schema, "policy/schema.json")

static int show_preset(const struct preset *preset, bool whole, json_t *list)
{
    const char *text = preset->text().data, *summary = text + strspn(text, "# ");
    int length = (int)strcspn(summary, "\n");

    if (list)
        NEED(json_array_append_new(list, json_pack("{ss ss# ss}", "name", preset->name, "summary",
                                                   summary, length, "policy", text)) == 0);
    else if (whole)
        fputs(text, stdout);
    else
        printf("%-10s  %.*s\n", preset->name, length, summary);
    return 0;
}

int verb_policy_presets(struct options *options, const struct caller *caller)
{
    json_auto_t *list = options->json ? json_array() : NULL;
    const struct preset *preset;

    (void)caller;
    if (options->word_count > 1)
        return fail(EINVAL, "presets takes one name, or none to list them all");
    if (options->word_count) {
        TRY(preset_find(options->words[0], &preset));
        TRY(show_preset(preset, true, list));
    }
    for (preset = presets; !options->word_count && preset->name; preset++)
        TRY(show_preset(preset, false, list));
    return options->json ? json_write(STDOUT_FILENO, json_incref(list)) : 0;
}

int verb_policy_schema(struct options *options, const struct caller *caller)
{
    (void)options, (void)caller;
    fputs(schema().data, stdout);
    return 0;
}
