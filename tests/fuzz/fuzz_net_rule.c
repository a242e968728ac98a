/* A net rule on the first line and a path on the second; and the other short network settings. */
#include "base/text.h"
#include "fuzz.h"
#include "netrules/remedy.h"
#include "netrules/secret_source.h"
#include "netrules/url_path.h"
#include "policy/publish.h"

/* Alone, the rule in the remedy for a request allows that request. */
static void follow_remedy(struct arena *arena, const struct egress_request *request)
{
    char remedy[REMEDY_SIZE];
    struct egress egress = {0};

    remedy_allow_request(&egress, request, remedy);
    const char *word = text_after(remedy, "add --allow ");
    REQUIRE(word);
    const char *rule = *word == '\'' ? arena_strndup(arena, word + 1, strlen(word) - 2) : word;
    REQUIRE(!strchr(rule, '\''));
    REQUIRE(egress_add(arena, &egress, (struct egress_rule){.text = rule, .label = ""}) == 0);
    REQUIRE(egress_decide_request(&egress, request).allowed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    char *path = arena_strndup(&arena, (const char *)data, size), *text = strsep(&path, "\n");
    struct egress egress = {0};

    host_rule_is(text);
    secret_source_parse(&arena, text, &(struct secret_source){0});
    secret_header_check(text);
    secret_query_check(text);
    publication_parse(text, &(struct publication){0});
    if (path)
        follow_remedy(&arena, &(struct egress_request){"a.test", 443, true, text, path});
    if (egress_add(&arena, &egress, (struct egress_rule){.text = text, .label = ""}) < 0 || !path)
        return 0;
    const struct host_rule *rule = &egress.rules.at[0].host;
    struct egress_request request = {rule->url.name, url_port(&rule->url), true, "GET", path};

    /* What a rule allows, the same rule denies. */
    if (egress_decide_request(&egress, &request).allowed && rule->path)
        REQUIRE(url_path_denied_by(rule->path, path));
    return 0;
}
