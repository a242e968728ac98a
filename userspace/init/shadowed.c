#include "init/shadowed.h"

#include <sys/param.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/path.h"
#include "init/processes.h"

void shadowed_report(void)
{
    static int64_t reported;
    SCOPED_DIR *dir = opendir(SHADOWED_FOLDER);
    int64_t before = reported;
    struct stat link;

    for (const struct dirent *entry; dir && (entry = dir_next(dir));) {
        if (fstatat(dirfd(dir), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        int64_t followed = link.st_atim.tv_sec * 1000000 + link.st_atim.tv_nsec / 1000;
        if (followed > before)
            tell_supervisor(frame_of_text(FRAME_SHADOWED, 0, entry->d_name));
        reported = MAX(reported, followed);
    }
}
