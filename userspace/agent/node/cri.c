#include "agent/node/cri.h"

#include <string.h>
#include <sys/param.h>

#include "agent/node/assignment.h"
#include "agent/node/cri.pb-c.h"
#include "api/client.h"
#include "base/event.h"
#include "base/packet.h"

#define PATIENCE_MILLISECONDS 10000
#define POD_READY 0
#define CONTAINER_RUNNING 1

/* The reply lasts as long as the client. */
static int call(struct client *client, const char *socket, const char *method, json_t *request,
                void *reply)
{
    json_auto_t *owned = request;

    client->service = &runtime__v1__runtime_service__descriptor;
    client->peer = "the container runtime";
    client->patience = PATIENCE_MILLISECONDS;
    TRY(client_connect(client, socket));
    TRY(client_request(client, method, json_incref(owned)));
    int result = client_receive(client, true, reply);
    return result == 0 ? fail(EPROTO, "the container runtime gave no answer") : result;
}

static bool is(struct blob bytes, const char *text)
{
    return bytes.size == strlen(text) && memcmp(bytes.data, text, bytes.size) == 0;
}

json_t *annotation_read(struct blob key, struct blob value)
{
    char text[128] = "";

    if (!is(key, POLICY_ANNOTATION))
        return NULL;
    for (size_t i = 0; i < MIN(value.size, sizeof(text) - 1); i++)
        text[i] = (char)(value.data[i] ?: '?');
    return json_text(text);
}

static json_t *describe_pod(const Runtime__V1__Pod *pod)
{
    json_t *wanted = NULL;

    for (size_t i = 0; i < pod->n_annotations && !wanted; i++)
        wanted =
            annotation_read(BLOB_OF(pod->annotations[i]->key), BLOB_OF(pod->annotations[i]->value));
    return json_pack("{ss ss ss ss sb so*}", "id", pod->id, "uid", pod->metadata->uid, "namespace",
                     pod->metadata->namespace_, "name", pod->metadata->name, "ready",
                     pod->state == POD_READY, "wanted", wanted);
}

int cri_list_pods(const char *socket, json_t **out)
{
    json_auto_t *list = json_array();
    Runtime__V1__Pods *pods = NULL;
    SCOPED_CLIENT(client);

    TRY(call(&client, socket, "ListPodSandbox", json_object(), &pods));
    for (size_t i = 0; pods && i < pods->n_items; i++)
        if (pods->items[i]->metadata && pod_uid_is_sound(pods->items[i]->metadata->uid))
            NEED(json_array_append_new(list, describe_pod(pods->items[i])) == 0);
    NEED(*out = json_incref(list));
    return 0;
}

int cri_list_running(const char *socket, json_t **out)
{
    json_auto_t *by_pod = json_object();
    Runtime__V1__Containers *all = NULL;
    SCOPED_CLIENT(client);

    TRY(call(&client, socket, "ListContainers", json_object(), &all));
    for (size_t i = 0; all && i < all->n_containers; i++) {
        const Runtime__V1__Container *container = all->containers[i];

        if (container->state != CONTAINER_RUNNING)
            continue;
        if (!json_object_get(by_pod, container->pod_sandbox_id))
            NEED(json_object_set_new(by_pod, container->pod_sandbox_id, json_array()) == 0);
        NEED(json_array_append_new(json_object_get(by_pod, container->pod_sandbox_id),
                                   json_string(container->id)) == 0);
    }
    NEED(*out = json_incref(by_pod));
    return 0;
}

int cri_describe(const char *socket, const char *id, json_t **out)
{
    Runtime__V1__Status *status = NULL;
    json_auto_t *info = NULL;
    SCOPED_CLIENT(client);

    TRY(call(&client, socket, "ContainerStatus",
             json_pack("{ss sb}", "container_id", id, "verbose", true), &status));
    for (size_t i = 0; status && i < status->n_info && !info; i++)
        if (is(BLOB_OF(status->info[i]->key), "info"))
            info = json_loadb((const char *)status->info[i]->value.data, status->info[i]->value.len,
                              JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, NULL);
    json_t *spec = json_object_get(info, "runtimeSpec");
    double pid = json_number_value(json_object_get(info, "pid"));
    if (!spec)
        return fail(EPROTO, "the container runtime does not describe it as containerd does");
    if (pid < 1 || pid > INT32_MAX)
        return fail(ESRCH, "it has ended");
    NEED(*out = json_pack("{ss si sO}", "id", id, "pid", (int)pid, "config", spec));
    return 0;
}
