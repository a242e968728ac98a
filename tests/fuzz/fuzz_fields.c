/* A target and then one field a line, read as a request to a secret's host and as its response. */
#include "fuzz.h"
#include "gateway/foreign.h"
#include "gateway/range.h"
#include "netrules/credential.h"

static void read_fields(struct flow *flow, char *text)
{
    flow->target = strsep(&text, "\n");
    for (char *value; (value = strsep(&text, "\n"));) {
        const char *name = strsep(&value, ":");

        flow_add(flow, blob_of(name), blob_of(value ?: ""));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct secret secret = {
        .name = "A", .placeholder = "bailey_0", .header = "X-Odd: a={}, b={}", .query = "k"};
    struct flow flow = {.arena = &arena, .method = "GET", .status = 206, .length = LENGTH_UNKNOWN};
    struct own_credentials own = {0};
    struct range range = {0};
    const char *foreign;

    REQUIRE(secret_set_value(&arena, &secret, "the-real-value") == 0);
    REQUIRE(VEC_PUSH(&arena, &own.secrets, &secret) == 0);
    REQUIRE(VEC_PUSH(&arena, &own.placeholders, secret.placeholder) == 0);
    read_fields(&flow, arena_strndup(&arena, (const char *)data, size));
    credential_in_target(flow.target, secret.query, &own.placeholders);
    REQUIRE(foreign_find(&own, &flow, &foreign) == 0);
    REQUIRE(range_widen(&range, &flow) == 0);
    if (range_narrow(&range, &flow) == 0 && range.cuts)
        REQUIRE(range.skip <= INT64_MAX && (int64_t)range.left == flow.length);
    secret_uses uses = {&(struct secret_use){.secret = &secret}, 1, 1};
    if (secrets_inject(&uses, &flow, false, &(echoes){0}) < 0)
        return 0;
    REQUIRE(strstr(flow_get(&flow, "x-odd"), secret.value) || uses.at->in_header);
    if (*flow.target == '/')
        REQUIRE(strstr(flow.target, "?k=the-real-value") ||
                strstr(flow.target, "&k=the-real-value"));
    return 0;
}
