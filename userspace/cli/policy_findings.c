#include "cli/policy_findings.h"

#include "author/compare.h"
#include "base/event.h"
#include "base/screen.h"
#include "base/text.h"

void findings_print(FILE *stream, const char *prefix, const findings *list)
{
    VEC_EACH (finding, list) {
        enum colour colour = text_is(finding->kind, CHANGE_NARROWED) ? COLOUR_GOOD : COLOUR_DOUBT;

        if (text_has_word("dangerous " CHANGE_WIDENED, ' ', finding->kind))
            colour = COLOUR_BAD;
        print_coloured(stream, colour, "%s%s", prefix, finding->kind);
        print_line(stream, ": %s (%s)", finding->message, finding->rule);
    }
}

json_t *findings_to_json(const findings *list)
{
    json_auto_t *array = json_array();

    VEC_EACH (finding, list)
        if (json_array_append_new(array, json_pack("{ss so so}", "kind", finding->kind, "rule",
                                                   json_text(finding->rule), "message",
                                                   json_text(finding->message))) < 0)
            return NULL;
    return json_incref(array);
}
