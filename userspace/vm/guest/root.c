#include "vm/guest/root.h"

#include <linux/fuse.h>
#include <sys/param.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "vm/mux.h"

#define MINOR_LEAST 33
#define MINOR_SPOKEN 37
#define FOR_EVER UINT32_MAX
#define READ_AHEAD (128 << 10)

struct stand_in_answer {
    struct fuse_out_header head;
    union {
        struct fuse_init_out init;
        struct fuse_entry_out entry;
        struct fuse_attr_out attributes;
    };
};

/* The terms on which vm/files/ then works. */
static struct fuse_init_out agree(const struct fuse_init_in *offer)
{
    const uint32_t wanted = FUSE_ASYNC_READ | FUSE_ATOMIC_O_TRUNC | FUSE_BIG_WRITES |
                            FUSE_AUTO_INVAL_DATA | FUSE_PARALLEL_DIROPS | FUSE_CACHE_SYMLINKS |
                            FUSE_HANDLE_KILLPRIV_V2;

    return (struct fuse_init_out){.major = FUSE_KERNEL_VERSION,
                                  .minor = MIN(offer->minor, MINOR_SPOKEN),
                                  .max_readahead = READ_AHEAD,
                                  .flags = offer->flags & wanted,
                                  .max_write = MUX_PAYLOAD_MAX,
                                  .time_gran = 1};
}

int root_stand_in(int fuse)
{
    static uint64_t request[MUX_MESSAGE_MAX / 8], last_node = UINT32_MAX;
    const struct fuse_attr folder = {.mode = S_IFDIR | 0755, .nlink = 2};
    const struct fuse_in_header *head = (const void *)request;
    struct stand_in_answer answer = {.head.len = sizeof(answer.head)};

    if (read(fuse, request, sizeof(request)) < 0)
        return fail_errno("cannot hear the guest's FUSE");
    answer.head.unique = head->unique;
    if (head->opcode == FUSE_INIT) {
        answer.init = agree((const void *)(head + 1));
        answer.head.len += sizeof(answer.init);
        if (answer.init.minor < MINOR_LEAST)
            return fail(ENOTSUP, "the kernel's FUSE is too old");
    } else if (head->opcode == FUSE_LOOKUP) {
        answer.entry = (struct fuse_entry_out){++last_node, 0, FOR_EVER, FOR_EVER, .attr = folder};
        answer.head.len += sizeof(answer.entry);
    } else if (head->opcode == FUSE_GETATTR) {
        answer.attributes = (struct fuse_attr_out){.attr = folder};
        answer.head.len += sizeof(answer.attributes);
    } else if (head->opcode != FUSE_ACCESS) {
        return fail(EPROTO, "the guest's FUSE asks too much too soon");
    }
    return fd_write_all(fuse, &answer, answer.head.len);
}
