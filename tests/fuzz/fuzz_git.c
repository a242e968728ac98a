/* Git's files, as a task may leave them. The first line is the file's name in its gitdir. */
#include "base/text.h"
#include "base/text_stream.h"
#include "fuzz.h"
#include "git/guard/files.h"
#include "git/job.h"
#include "git/present.h"

#define HOST_CONFIG "[core]\n\tpager = mine # kept\n[remote \"o\"]\n\turl = a\n"

static int check_printing(struct arena *arena, struct blob text)
{
    git_settings read = {0}, again = {0};
    TEXT_STREAM(printed);

    TRY(git_config_parse(arena, text, &read));
    VEC_EACH (setting, &read)
        TRY(*setting->section ? 0 : -EINVAL);
    VEC_EACH (setting, &read)
        git_config_print(printed.file, setting, setting == read.at ? NULL : setting - 1);
    TRY(text_stream_keep(&printed, arena, &text));
    REQUIRE(git_config_parse(arena, text, &again) == 0 && again.count == read.count);
    for (size_t i = 0; i < read.count; i++)
        REQUIRE(text_is(read.at[i].key, again.at[i].key) &&
                text_is(read.at[i].value ?: "\1", again.at[i].value ?: "\1"));
    return 0;
}

static void check_config(struct arena *arena, struct blob admitted)
{
    git_settings settings = {0};

    REQUIRE(git_config_parse(arena, admitted, &settings) == 0);
    REQUIRE(text_is(git_setting_find(&settings, "core.pager")->value, "mine"));
    VEC_EACH (setting, &settings)
        REQUIRE(!git_setting_in(setting, "alias include includeif core.fsmonitor core.hookspath") &&
                (!text_is(setting->key, "remote.o.url") || text_is(setting->value, "a")));
}

static void check_index(struct arena *arena, struct blob admitted)
{
    struct git_index index;

    REQUIRE(git_index_parse(arena, admitted, 20, &index) == 0);
    VEC_EACH (entry, &index.entries)
        REQUIRE(!text_has_word(entry->name, '/', ".git") && !text_has_word(entry->name, '/', ".."));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    SCOPED_ARENA arena = {0};
    char *name = memcpy(arena_alloc(&arena, size + 2, 1), data, size);
    size_t length = strcspn(name, "\n");
    struct blob text = {name + length + 1, size - length - (length < size)}, out = {0};
    const char *denied = "a";
    struct git_context context = {.arena = &arena,
                                  .gitdir = "/nonexistent/.git",
                                  .roots = &(strings){0},
                                  .hash_size = 20,
                                  .denied = {&denied, 1, 1},
                                  .excluded = {&denied, 1, 1}};
    git_files files = {0};

    name[length] = '\0';
    struct blob host = text_is(name, "config") ? blob_of(HOST_CONFIG) : (struct blob){0};
    int result = git_admit(&context, name, (struct git_versions){host, host, text}, &out);
    if (result == 0 && host.data)
        check_config(&arena, out);
    if (result == 0 && text_is(name, "index"))
        check_index(&arena, out);
    git_admit(&context, name, (struct git_versions){host, text, text}, &out);
    git_admit(&context, name, (struct git_versions){text, blob_of("x\n"), host}, &out);
    git_present(&context, name, text, &out);
    check_printing(&arena, text);
    git_job_parse(&(struct git_job){.arena = &arena}, text);
    if (git_files_decode(&arena, text, &files) < 0)
        files.count = 0;
    if (VEC_PUSH(&arena, &files, (struct git_file){name, text, .mode = S_IFREG}) == 0) {
        git_files_sort(&files);
        git_files_unify(&arena, &files);
    }
    return 0;
}
