/* The files in /etc that say who and where a program is. The host's would identify it and its
 * users. */
#include <glob.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/replace.h"
#include "base/text.h"
#include "plan/resolve/resolver.h"

#define MACHINE_ID "6261696c657900000000000000000001\n"
#define COPY_BYTES_MAX (1 << 20)

static bool allows_an_address(const struct policy *policy)
{
    VEC_EACH (rule, &policy->rules)
        if (rule->kind == RULE_NET_ALLOW && !host_rule_is(rule->text))
            return true;
    return false;
}

/*
 * A program that finds a listed name in the host's file dials the real address, which no rule for a
 * name allows. So such names are blanked out, unless that address may be allowed or is loopback.
 */
static void leave_names_to_gateway(const struct resolver *resolver, char *hosts)
{
    char name[HOST_NAME_SIZE];

    if (!resolver->egress->rules.count || allows_an_address(resolver->policy))
        return;
    for (char *at = hosts; *(at += strspn(at, " \t\r\n")); at += strcspn(at, "\n")) {
        if (strchr("#0", *at) || text_after(at, "127.") || text_after(at, "::"))
            continue;
        at += strcspn(at, " \t\n");
        for (size_t size; (size = strcspn(at += strspn(at, " \t"), " \t\r\n#")); at += size)
            if (host_name_read(at, size, name) &&
                egress_decide_lookup(resolver->egress, name).allowed)
                memset(at, ' ', size);
    }
}

/*
 * Where a granted folder shows the host's file, a copy covers it. That is the sandbox's user's, and
 * has `line` added unless it holds `sign`. With no `sign` it is copied as it is.
 */
static int amend(struct resolver *resolver, const char *path, const char *sign, const char *line)
{
    struct location file;
    struct stat status;
    struct blob text;

    if (!resolver_grants(resolver, path) || locate(resolver->arena, path, NULL, &file) < 0 ||
        !resolved_shows(&resolver->out, file.path) || resolver_may_change(resolver, &file) ||
        stat(file.path, &status) < 0 || !S_ISREG(status.st_mode) || !(status.st_mode & S_IROTH) ||
        file_load(resolver->arena, AT_FDCWD, file.path, COPY_BYTES_MAX, &text) < 0 ||
        (sign && strstr(text.data, sign)))
        return 0;
    VEC_EACH (rule, &resolver->out.paths)
        if (rule->place != PLACE_NONE && text_is(rule->path, file.path) &&
            (sign || rule->place == PLACE_FILE))
            return 0;
    /* The first match counts, and readers expect root or localhost on the first line. */
    const char *rest = strchr(text.data, '\n');
    rest = rest ? rest + 1 : text.data;
    char *content =
        arena_printf(resolver->arena, "%.*s%s%s", (int)(rest - text.data), text.data, line, rest);
    NEED(content);
    if (text_is(path, "/etc/hosts"))
        leave_names_to_gateway(resolver, content);
    return resolver_add(resolver, (struct path_rule){.path = file.path,
                                                     .content = content,
                                                     .type = S_IFREG,
                                                     .place = PLACE_FILE,
                                                     .rule = BLY_RULE_PASSAGE});
}

/* Root's files belong to nobody inside, and ssh refuses to include such a one. */
static int adopt_ssh_settings(struct resolver *resolver)
{
    SCOPED(globfree) glob_t found = {0};

    if (!resolver_grants(resolver, "/etc/ssh/ssh_config"))
        return 0;
    NEED(glob("/etc/{ssh/ssh_config.d/*,crypto-policies/back-ends/openssh.config}", GLOB_BRACE,
              NULL, &found) != GLOB_NOSPACE);
    for (size_t i = 0; i < found.gl_pathc; i++)
        TRY(amend(resolver, found.gl_pathv[i], NULL, ""));
    return 0;
}

const char *resolver_user_name(const struct resolver *resolver)
{
    return policy_is_root(resolver->policy) ? "root" : resolver->caller->name;
}

struct etc_file {
    const char *path, *before, *own, *after;
    const char *sign; /* that a file has the sandbox's own line, or one that will do */
    bool kept;        /* a writable root keeps its own */
};

static int make_up(struct resolver *resolver, const struct etc_file *file)
{
    const char *own =
        file->kept && resolver->image->writable ? resolver_read_image(resolver, file->path) : NULL;
    const char *text =
        own ? arena_printf(resolver->arena, "%s%s%s", own,
                           *own && !text_ends_with(own, "\n") ? "\n" : "", file->own)
            : arena_printf(resolver->arena, "%s%s%s", file->before, file->own, file->after);

    NEED(text);
    if (own && strstr(own, strstr(file->sign, ":x:") ?: ""))
        return 0;
    TRY(amend(resolver, file->path, file->sign, file->own));
    return resolver_make_up_file(resolver, file->path, text);
}

int resolve_etc_files(struct resolver *resolver)
{
    struct arena *arena = resolver->arena;
    const char *name = resolver_user_name(resolver),
               *home = strpbrk(resolver->home, ":\n") ? WORKSPACE : resolver->home;
    unsigned uid = command_id(resolver->policy, resolver->caller->uid),
             gid = command_id(resolver->policy, resolver->caller->gid);
    const struct etc_file files[] = {
        {"/etc/passwd", uid ? "root:x:0:0:root:/root:/usr/sbin/nologin\n" : "",
         arena_printf(arena, "%s:x:%u:%u:%s:%s:/bin/sh\n", name, uid, gid, name, home),
         "nobody:x:65534:65534:nobody:/:/usr/sbin/nologin\n",
         arena_printf(arena, "%s%s:x:%u:", uid ? "\n" : "", name, uid), true},
        {"/etc/group", gid ? "root:x:0:\n" : "", arena_printf(arena, "%s:x:%u:\n", name, gid),
         "nogroup:x:65534:\n", arena_printf(arena, ":x:%u:", gid), true},
        {"/etc/hosts", "", "127.0.0.1 localhost sandbox\n", "::1 localhost ip6-localhost\n",
         " sandbox\n", false},
        {"/etc/nsswitch.conf", "", "passwd: files\ngroup: files\nhosts: files dns\n", "", "", true},
        {"/etc/hostname", "", "sandbox\n", "", "", false},
        {"/etc/machine-id", "", MACHINE_ID, "", "", true},
    };
    struct link mounts = {"/etc/mtab", "../proc/self/mounts"};

    ARRAY_EACH (file, files) {
        NEED(file->own && file->sign);
        TRY(make_up(resolver, file));
    }
    if (!resolved_shows(&resolver->out, mounts.path))
        TRY(resolver_add_links(resolver, &(struct location){.links = {&mounts, 1, 1}},
                               BLY_RULE_PASSAGE));
    return adopt_ssh_settings(resolver);
}
