#include "image/unpack.h"

#include <string.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "enforce/tool.h"

#define TAG "image"
#define TMP_SIZE (64 << 20)

static const char reference[] = "/image:" TAG;

static int add_mount(struct tool *job, struct mount mount)
{
    NEED(mount.path && (mount.kind != MOUNT_HOST || mount.source) &&
         (mount.kind != MOUNT_FILE || mount.content));
    return VEC_PUSH(job->arena, &job->mounts, mount);
}

/* No grant is known yet, so only the system's folders are searched. */
static int finish_and_run(struct tool *job, const char *target)
{
    SCOPED_FD log = -1;
    int status;

    job->activity = "unpacking the image";
    TRY(tool_find(job->arena, *job->command, NULL, &job->program));
    TRY(add_mount(job, (struct mount){.kind = MOUNT_SCRATCH,
                                      .path = "/tmp",
                                      .type = S_IFDIR,
                                      .size = TMP_SIZE,
                                      .write = true}));
    TRY(add_mount(
        job,
        (struct mount){
            .kind = MOUNT_HOST, .path = "/out", .source = target, .type = S_IFDIR, .write = true}));
    TRY(status = tool_run(job, &log));
    return status == 0 ? 0 : tool_explain(*job->command, status, log);
}

int unpack_archive(struct arena *arena, const struct caller *caller, const char *archive,
                   const char *target)
{
    struct tool job = {.arena = arena,
                       .caller = caller,
                       .command =
                           (const char *[]){"tar", "-x", "--no-same-owner", "--no-same-permissions",
                                            "-f", "/archive", "-C", "/out", NULL}};

    TRY(add_mount(&job,
                  (struct mount){
                      .kind = MOUNT_HOST, .path = "/archive", .source = archive, .type = S_IFREG}));
    return finish_and_run(&job, target);
}

static int add_blob(struct tool *job, const char *layout, const struct oci_blob *blob)
{
    const char *path = arena_printf(job->arena, "/image/blobs/sha256/%s", blob->hex);
    const char *source = arena_printf(job->arena, "%s/blobs/sha256/%s", layout, blob->hex);

    NEED(path && source);
    SCOPED_FD fd = open_exact(AT_FDCWD, source, O_PATH);
    if (fd < 0)
        return fail_errno("its blob %s", blob->hex);
    return add_mount(
        job, (struct mount){.kind = MOUNT_HOST, .path = path, .source = source, .type = S_IFREG});
}

static int add_text(struct tool *job, const char *path, const char *content)
{
    return add_mount(job, (struct mount){.kind = MOUNT_FILE, .path = path, .content = content});
}

/* umoci needs a tag, one image and OCI's own media types, so it gets a layout made for it. */
int unpack_layers(struct arena *arena, const struct caller *caller, const char *layout,
                  const struct oci_manifest *manifest, const char *target)
{
    struct tool job = {.arena = arena,
                       .caller = caller,
                       .command =
                           (const char *[]){"umoci", "--log=error", "raw", "unpack", "--rootless",
                                            "--image", reference, "/out/root", NULL}};
    const char *text = oci_write_manifest(arena, manifest);
    char hex[OCI_HEX_SIZE];

    NEED(text);
    oci_hash((struct blob){text, strlen(text)}, hex);
    TRY(add_text(&job, "/image/oci-layout", "{\"imageLayoutVersion\": \"1.0.0\"}"));
    TRY(add_text(&job, "/image/index.json", oci_write_index(arena, text, TAG)));
    TRY(add_text(&job, arena_printf(arena, "/image/blobs/sha256/%s", hex), text));
    TRY(add_blob(&job, layout, &manifest->config));
    VEC_EACH (layer, &manifest->layers)
        TRY(add_blob(&job, layout, layer));
    return finish_and_run(&job, target);
}
