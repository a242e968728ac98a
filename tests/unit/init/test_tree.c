#include "../unit.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "init/tree.h"

struct temp_folder {
    char path[32];
    int fd;
};

static struct temp_folder scratch_open(void)
{
    struct temp_folder scratch = {"/tmp/bailey-tree-XXXXXX", -1};

    assert_non_null(mkdtemp(scratch.path));
    assert_true((scratch.fd = open(scratch.path, O_RDONLY | O_DIRECTORY)) >= 0);
    return scratch;
}

static int write_file(struct tree_writer *writer, const char *path, const char *content)
{
    TRY(tree_write_entry(writer, &(struct tree_entry){path, "", "", S_IFREG | 0640, 0, 0, false}));
    return tree_write_data(writer, 0, content, strlen(content));
}

static struct stat status_of(int folder, const char *path)
{
    struct stat status = {0};

    fstatat(folder, path, &status, AT_SYMLINK_NOFOLLOW);
    return status;
}

/* A scratch folder can be removed only if these were all that it held. */
static void assert_holds_only(struct temp_folder *scratch, const char *const *paths)
{
    for (; *paths; paths++)
        assert_int_equal(
            unlinkat(scratch->fd, *paths,
                     S_ISDIR(status_of(scratch->fd, *paths).st_mode) ? AT_REMOVEDIR : 0),
            0);
    assert_int_equal(rmdir(scratch->path), 0);
    close(scratch->fd);
}

static int copy_entry(void *writer, const struct tree_entry *entry, int error)
{
    return error ?: tree_write_entry(writer, entry);
}

static int copy_data(void *writer, uint64_t offset, const char *data, size_t size)
{
    return tree_write_data(writer, offset, data, size);
}

TEST(a_copy_keeps_modes_symlinks_and_holes)
{
    struct temp_folder scratch = scratch_open();
    struct tree_writer writer = TREE_WRITER(.top = scratch.fd, .prefix = "");
    static struct tree_reader reader = {copy_entry,     copy_data,      NULL,
                                        TREE_DEPTH_MAX, .sparse = true, .path = "to"};

    assert_ok(tree_write_entry(
        &writer, &(struct tree_entry){"from/holes", "", "", S_IFREG | 06751, 1 << 30, 0, false}));
    assert_ok(tree_write_data(&writer, 1 << 20, "x", 1));
    assert_ok(tree_write_entry(
        &writer, &(struct tree_entry){"from/link", "/nowhere", "", S_IFLNK, 0, 0, false}));
    assert_ok(tree_write_end(&writer));
    reader.context = &writer;
    assert_ok(tree_read(&reader, scratch.fd, "from") ?: tree_write_end(&writer));
    tree_writer_close(&writer);

    struct stat holes = status_of(scratch.fd, "to/holes"), link = status_of(scratch.fd, "to/link");
    assert_true(holes.st_mode == (S_IFREG | 0751) && holes.st_size == 1 << 30 &&
                holes.st_blocks < 16384);
    assert_true(S_ISLNK(link.st_mode) && link.st_size == strlen("/nowhere"));
    assert_holds_only(&scratch, (const char *[]){"from/holes", "from/link", "from", "to/holes",
                                                 "to/link", "to", NULL});
}

TEST(a_writer_stays_below_its_top_and_leaves_no_half_file)
{
    struct temp_folder scratch = scratch_open(), outside = scratch_open();
    struct tree_writer writer = TREE_WRITER(.top = scratch.fd, .prefix = "");

    assert_ok(tree_write_entry(
        &writer, &(struct tree_entry){"out", outside.path, "", S_IFLNK, 0, 0, false}));
    assert_refused(write_file(&writer, "out/planted", "x"), "a symlink or a file is in the way");
    assert_refused(write_file(&writer, "../planted", "x"), "may not hold '..'");
    assert_refused(tree_write_data(&writer, 0, "x", 1), "must follow the path of a file");
    assert_ok(write_file(&writer, "out", "whole") ?: write_file(&writer, "out", "half of one"));
    tree_writer_close(&writer);

    struct stat kept = status_of(scratch.fd, "out");
    assert_true(S_ISREG(kept.st_mode) && kept.st_size == strlen("whole"));
    assert_holds_only(&scratch, (const char *[]){"out", NULL});
    assert_holds_only(&outside, (const char *[]){NULL});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_keeps_modes_symlinks_and_holes),
        cmocka_unit_test(a_writer_stays_below_its_top_and_leaves_no_half_file),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
