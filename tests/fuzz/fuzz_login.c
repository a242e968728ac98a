/* A login as a policy describes it, its file and tokens, and the settings that are imported. */
#include "base/home_path.h"
#include "fuzz.h"
#include "netrules/login_source.h"
#include "sandbox/settings_keys.h"
#include "secrets/fields.h"
#include "secrets/login.h"

static void try_file(struct blob text)
{
    const struct login login = {.source = {.token = "a.token", .expires_at = "a.expires"}};
    json_auto_t *content = NULL;

    if (fields_parse(text, &content) < 0)
        return;
    REQUIRE(login_expiry(&login, content) >= 0);
    REQUIRE(field_set(content, "a.b.c", json_string("x")) == 0);
    REQUIRE(strcmp(field_text(content, "a.b.c"), "x") == 0);
    REQUIRE(field_set(content, "a.b.c", NULL) == 0 && !field_get(content, "a.b.c"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct blob text = {arena_strndup(&arena, (const char *)data, size), size}, kept = text;
    struct login_source source;
    struct home_path path;
    const char *names;

    if (login_source_parse(&arena, text.data, &source) == 0 && source.token_url)
        REQUIRE(strchr(source.token_url + strlen("https://"), '/'));
    if (home_path_parse(&arena, text.data, &path) == 0)
        REQUIRE(!strstr(path.usual, "/../") && (*path.usual == '/' || home_path_below(&path)));
    REQUIRE(token_expiry(text.data) >= 0);
    try_file(text);
    REQUIRE(settings_drop_keys(&arena, &kept, &names) == 0);
    REQUIRE(names ? kept.size < size : kept.size == size && memcmp(kept.data, data, size) == 0);
    return 0;
}
