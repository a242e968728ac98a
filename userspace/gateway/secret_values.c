#include "gateway/secret_values.h"

#include "base/fd.h"
#include "base/text.h"
#include "gateway/secret.h"
#include "ipc/message.h"

struct supplier {
    struct gateway *gateway;
    int socket;
    loop_event *watch;
};

static int take_value(struct gateway *gateway, const json_t *message)
{
    const char *value = json_member(message, "value");
    uint64_t place = json_count(message, "secret");

    if (!value || place >= gateway->secret_count)
        return fail(EBADMSG, "a secret's new value is malformed");
    return secret_set_value(&gateway->arena, &gateway->secrets[place], value);
}

CALLBACK(on_value)
{
    struct supplier *supplier = context;
    SCOPED_MESSAGE message = {0};
    int result = message_receive(supplier->socket, MESSAGE_BYTES_MAX, &message);

    if (result < 0 && result != -EAGAIN) {
        loop_event_free(&supplier->watch);
        fd_close(&supplier->socket);
    }
    if ((result == 0 && take_value(supplier->gateway, message.json) < 0) ||
        (result < 0 && result != -EAGAIN && result != -EPIPE))
        say("gateway: %s", error_message());
}

int secret_values_open(struct gateway *gateway, int socket)
{
    struct supplier *supplier = arena_alloc(&gateway->arena, 1, sizeof(*supplier));
    SCOPED_MESSAGE first = {0};

    NEED(supplier);
    *supplier = (struct supplier){.gateway = gateway, .socket = socket};
    TRY(message_await_answer(socket, -1, &first));
    for (size_t i = 0; i < gateway->secret_count; i++) {
        const json_t *value = json_array_get(json_object_get(first.json, "values"), i);

        if (!json_is_string(value) && !json_is_null(value))
            return fail(EBADMSG, "secret %s has no value", gateway->secrets[i].name);
        TRY(secret_set_value(&gateway->arena, &gateway->secrets[i], json_string_value(value)));
    }
    return loop_watch(gateway->loop, socket, on_value, supplier, &supplier->watch);
}
