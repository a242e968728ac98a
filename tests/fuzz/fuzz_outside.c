/* What reaches the gateway, the secret helper and the supervisor from beside the sandbox. */
#include "base/event_bytes.h"
#include "fuzz.h"
#include "gateway/proxy.h"
#include "gateway/trust.h"
#include "sandbox/substrate/runtime_version.h"
#include "secrets/web.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    struct blob text = {arena_strndup(&arena, (const char *)data, size), size};
    struct evbuffer *in = evbuffer_new();
    struct proxy *proxy;
    struct audit_event event;

    evbuffer_add(in, data, size);
    REQUIRE(proxy_read_reply(in) < 1000);
    evbuffer_free(in);
    proxy_parse(&arena, text.data, NULL, &proxy);
    proxy_serves(&(struct proxy){.exceptions = text.data}, "a.test", 443);
    trust_read(&arena, &(struct trust){0}, text);
    web_parse(&arena, text, &(struct web_response){0});
    REQUIRE(gvisor_release(runtime_version_parse(arena_strdup(&arena, text.data))) >= 20000000);

    int used = event_decode((const char *)data, size, &event, &(uint32_t){0});
    if (used > 0)
        REQUIRE((size_t)used <= size && strlen(event.target) < size);
    return 0;
}
