#include "author/sensitive.h"

#include <fnmatch.h>
#include <fts.h>
#include <limits.h>

#include "base/path.h"
#include "base/screen.h"
#include "base/text.h"

#define FOUND_MAX 2000

/* Each is matched against the last names of a path. *.pem is not one: CA bundles end so too. */
static const char *const endings[] = {
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".password-store",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    ".my.cnf",
    ".git-credentials",
    ".vault-token",
    ".env",
    ".env.*",
    ".envrc",
    "credentials.json",
    ".credentials.json",
    "credentials.toml",
    "*.tfstate",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "ssh_host_*_key",
    "*.key",
    "key.pem",
    "*[-_.]key.pem",
    "privkey*.pem",
    "*.p12",
    "*.pfx",
    ".cargo/credentials",
    ".config/gcloud",
    ".config/gh",
    "*.keyring",
    "containers/auth.json",
    "etc/shadow*",
    "etc/gshadow*",
    "ssl/private",
    "run/secrets",
};

static bool ends_as_credential(const char *path)
{
    const char *name = path_name(path),
               *two = name > path ? memrchr(path, '/', name - 1 - path) : NULL;

    ARRAY_EACH (ending, endings)
        if (fnmatch(*ending, strchr(*ending, '/') && two ? two + 1 : name, FNM_PATHNAME) == 0)
            return true;
    return false;
}

bool path_is_credential(const char *path)
{
    char copy[PATH_MAX];

    if (snprintf(copy, sizeof(copy), "%s", path) >= PATH_MAX)
        return true;
    for (char *slash; (slash = strrchr(copy, '/')); *slash = '\0')
        if (ends_as_credential(copy))
            return true;
    return false;
}

/* Packages' files are public, and the system folders here are not part of a grant of /. */
static bool is_passed_over(const FTSENT *entry)
{
    return entry->fts_level > 0 &&
           (text_has_word(".git node_modules site-packages", ' ', entry->fts_name) ||
            text_has_word("/usr /proc /sys /dev /tmp", ' ', entry->fts_path));
}

static void tree_close(FTS **tree)
{
    if (*tree)
        fts_close(*tree);
}

int credentials_find(struct arena *arena, const char *folder, strings *found)
{
    SCOPED(tree_close)
    FTS *tree =
        fts_open((char *[]){(char *)folder, NULL}, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);
    SCOPED_PROGRESS progress = {0};
    size_t count = 0;

    if (!tree)
        return fail_errno("cannot list %s", folder);
    for (FTSENT *entry; (errno = 0, entry = fts_read(tree));) {
        if (entry->fts_info == FTS_DP || entry->fts_level == 0)
            continue;
        progress_show(&progress, "looking for credentials to hide: %zu files", ++count);
        bool hit = ends_as_credential(entry->fts_path);
        if (hit || is_passed_over(entry))
            fts_set(tree, entry, FTS_SKIP);
        if (!hit || strings_have(found, entry->fts_path))
            continue;
        if (found->count == FOUND_MAX)
            return fail(E2BIG, "%s holds more than %d files that look like credentials; grant less",
                        folder, FOUND_MAX);
        const char *path = arena_strdup(arena, entry->fts_path);
        NEED(path);
        TRY(VEC_PUSH(arena, found, path));
    }
    return errno ? fail_errno("cannot list %s", folder) : 0;
}

bool path_is_broad(const char *path, const struct caller *caller)
{
    const char *in_home = text_after(path, caller->home) ?: "", *user = text_after(path, "/home/");

    return path_within(caller->home, path) || (user && !strchr(user, '/')) ||
           text_has_word("/.config /.local /.local/share /.cargo", ' ', in_home) ||
           text_has_word("/ /etc /home /root /run /tmp /usr /usr/bin /usr/sbin /usr/lib "
                         "/usr/libexec /usr/local "
                         "/usr/local/bin /bin /sbin /var /var/lib /var/run",
                         ' ', path);
}
