#include "telemetry/web_request.h"

#include <string.h>
#include <sys/param.h>

static int on_url(llhttp_t *parser, const char *at, size_t length)
{
    struct scrape_request *request = parser->data;
    size_t used = strlen(request->path);

    memcpy(request->path + used, at, MIN(length, sizeof(request->path) - 1 - used));
    return 0;
}

static int on_head(llhttp_t *parser)
{
    struct scrape_request *request = parser->data;

    request->path[strcspn(request->path, "?")] = '\0';
    request->whole = true;
    return HPE_PAUSED;
}

void web_request_init(struct scrape_request *request)
{
    static const llhttp_settings_t settings = {.on_url = on_url, .on_headers_complete = on_head};

    *request = (struct scrape_request){0};
    llhttp_init(&request->parser, HTTP_REQUEST, &settings);
    request->parser.data = request;
}

int web_request_feed(struct scrape_request *request, const char *data, size_t size)
{
    if (request->whole)
        return 1;
    size = MIN(size, WEB_REQUEST_MAX - request->size);
    request->size += size;
    llhttp_errno_t error = llhttp_execute(&request->parser, data, size);
    if (request->whole)
        return 1;
    if (error != HPE_OK)
        return fail(EBADMSG, "the request is not valid HTTP");
    return request->size == WEB_REQUEST_MAX ? fail(EMSGSIZE, "the request is too large") : 0;
}
