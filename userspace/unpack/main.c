/*
 * bailey-unpack, which reads an image's hostile bytes. It is started as root of a user namespace
 * with no network, with the source as its standard input and the target folder as its standard
 * output. It makes that folder its root before it reads anything.
 *
 *   bailey-unpack layer BYTES ENTRIES DIGEST
 *   bailey-unpack archive BYTES ENTRIES
 *   bailey-unpack owners           gives each file the owner that its layer noted
 */
#include <ftw.h>
#include <linux/capability.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "init/restrict.h"
#include "unpack/extract.h"

#define FOLDERS_OPEN 64

static int give_to_owner(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    char owner[48] = "", *group;

    (void)kind, (void)place;
    if (S_ISLNK(status->st_mode) || lgetxattr(path, OWNER_ATTRIBUTE, owner, sizeof(owner) - 1) < 0)
        return 0;
    uid_t uid = strtoul(owner, &group, 10);
    /* A file stays root's if its owner has no id here. */
    return lchown(path, uid, strtoul(group + !!*group, NULL, 10)) < 0 && errno != EINVAL ? -1 : 0;
}

static int work(int argc, char **argv)
{
    const uint64_t over_files = 1U << CAP_CHOWN | 1U << CAP_DAC_OVERRIDE | 1U << CAP_FOWNER;

    if (argc < 2 || getpid() != 1)
        return fail(EINVAL, "bailey-unpack is run by bailey");
    TRY(extract_prepare());
    if (fchdir(STDOUT_FILENO) < 0 || chroot(".") < 0 || capabilities_keep(over_files, 0) < 0)
        return fail_errno("cannot confine itself");
    if (argc < 4)
        return nftw("/", give_to_owner, FOLDERS_OPEN, FTW_PHYS) < 0
                   ? fail_errno("cannot give files to their owners")
                   : 0;
    return extract(&(struct extraction){STDIN_FILENO, argv[4], strtoull(argv[2], NULL, 10),
                                        strtoull(argv[3], NULL, 10)});
}

int main(int argc, char **argv)
{
    int result = work(argc, argv);

    if (result < 0)
        print_line(stderr, "%s", error_message());
    _exit(result < 0);
}
