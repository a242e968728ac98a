#include "image/reference.h"

#include "base/text.h"

#define REFERENCE_MAX 512
#define USUAL_REGISTRY "docker.io"

bool is_digest(const char *text)
{
    const char *hex = text_after(text, "sha256:");

    return hex && strlen(hex) == 64 && !hex[strspn(hex, HEX_DIGITS)];
}

/* Cuts `text` at its last `mark` that follows every slash, and gives what came after it. */
static const char *cut_ending(char *text, char mark)
{
    char *at = strrchr(text, mark);

    if (!at || strchr(at, '/'))
        return NULL;
    *at = '\0';
    return at + 1;
}

static bool is_made_of(const char *text, const char *first, const char *letters)
{
    return *text && strchr(first, *text) && !text[strspn(text, letters)];
}

static bool is_path(const char *path)
{
    for (const char *slash = path; (slash = strchr(slash, '/'));)
        if (!*++slash || !strchr(LOWER_CASE DIGITS, *slash))
            return false;
    return is_made_of(path, LOWER_CASE DIGITS, LOWER_CASE DIGITS "._-/");
}

int reference_parse(struct arena *arena, const char *text, struct reference *out)
{
    char *path = arena_strdup(arena, text_after(text, "docker://") ?: text);
    const char *registry = USUAL_REGISTRY;

    NEED(path);
    const char *digest = cut_ending(path, '@'), *tag = cut_ending(path, ':') ?: "latest";
    size_t first = strcspn(path, "/");
    if (path[first] && (strcspn(path, ".:") < first || text_after(path, "localhost/")))
        registry = strsep(&path, "/");
    if (strlen(text) > REFERENCE_MAX || !is_path(path) || (digest && !is_digest(digest)) ||
        !is_made_of(registry, LETTERS_AND_DIGITS "[", LETTERS_AND_DIGITS ".-:[]") ||
        !is_made_of(tag, LETTERS_AND_DIGITS "_", LETTERS_AND_DIGITS "._-"))
        return fail(EINVAL,
                    "'%.*s' is not an image's name, such as python:3.12, "
                    "registry.example.com/team/app:1 or app@sha256:DIGEST",
                    REFERENCE_MAX, text);
    if (text_is(registry, "index." USUAL_REGISTRY))
        registry = USUAL_REGISTRY;
    bool is_official = text_is(registry, USUAL_REGISTRY) && !strchr(path, '/');
    const char *repository =
        arena_printf(arena, "%s/%s%s", registry, is_official ? "library/" : "", path);
    NEED(repository);
    *out = (struct reference){
        repository, digest,
        arena_printf(arena, "%s%c%s", repository, digest ? '@' : ':', digest ?: tag)};
    NEED(out->whole);
    return 0;
}
