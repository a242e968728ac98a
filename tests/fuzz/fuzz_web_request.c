/* A request to the metrics port. How it is cut into pieces must not matter. */
#include "fuzz.h"
#include "telemetry/web_request.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scrape_request whole, pieces;
    int result = 0;

    web_request_init(&whole);
    web_request_init(&pieces);
    for (size_t at = 0; at < size && result == 0; at++)
        result = web_request_feed(&pieces, (const char *)data + at, 1);
    REQUIRE(web_request_feed(&whole, (const char *)data, size) == result);
    REQUIRE(result != 1 || strcmp(whole.path, pieces.path) == 0);
    return 0;
}
