/* A net rule on the first line and a path on the second; and the other short network settings. */
#include "fuzz.h"
#include "netrules/egress.h"
#include "netrules/secret_source.h"
#include "netrules/url_path.h"
#include "policy/publish.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    char *path = arena_strndup(&arena, (const char *)data, size), *text = strsep(&path, "\n");
    struct egress egress = {0};

    host_rule_is(text);
    secret_source_parse(text, &(struct secret_source){0});
    secret_header_check(text);
    publication_parse(text, &(struct publication){0});
    if (egress_add(&arena, &egress, (struct egress_rule){.text = text, .label = ""}) < 0 || !path)
        return 0;
    const struct host_rule *rule = &egress.rules.at[0].host;
    struct egress_request request = {rule->url.name, url_port(&rule->url), true, "GET", path};

    /* What a rule allows, the same rule denies. */
    if (egress_decide_request(&egress, &request).allowed && rule->path)
        REQUIRE(url_path_denied_by(rule->path, path));
    return 0;
}
