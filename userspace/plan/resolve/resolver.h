/* What the parts of the resolve stage share. */
#pragma once

#include "base/locate.h"
#include "base/shell_word.h"
#include "plan/resolve/resolve.h"

struct resolver {
    struct arena *arena;
    struct policy *policy;
    const struct caller *caller;
    const struct image *image;
    const struct egress *egress;
    const char *home;       /* as HOME has it */
    const char *hosts_home; /* the real path of the caller's, wherever the private one lies */
    struct resolved out;
    struct folder_memo folders;
    strings variables;  /* NAME=VALUE that a toolchain needs */
    strings toolchains; /* the roots of those that are granted */
    strings followed;   /* the programs and libraries whose needs are known */
};

/* Whether an earlier sandbox with this policy could have written `path`. */
bool resolver_may_be_planted(const struct resolver *resolver, const char *path);

/* Whether the policy itself shows `path`, and not the baseline or a toolchain. */
bool resolver_grants(const struct resolver *resolver, const char *path);

/* Whether the host's file at `path` is shown, and a grant lets it run. */
bool resolver_runs(const struct resolver *resolver, const char *path);

/* Each takes null for a sentence that could not be made, and keeps a sentence once. */
int resolver_warn(struct resolver *resolver, const char *sentence);
int resolver_hint(struct resolver *resolver, struct hint hint);

/* Whether the caller's folder is granted, and so is the sandbox's working folder. */
bool resolver_keeps_cwd(const struct resolver *resolver);

/* Adds a rule of the baseline that is derived from the host, and returns its number. */
int resolver_derive(struct resolver *resolver, enum rule_kind kind, const char *label,
                    const char *text);

int resolver_add(struct resolver *resolver, struct path_rule rule);
int resolver_add_links(struct resolver *resolver, const struct location *location, uint16_t rule);

/* The effects of a rule that grants writing, which depend on the level. */
uint8_t resolver_write_effects(const struct resolver *resolver);

/* Makes `location` visible with these effects, with the symlinks that lead to it. */
int resolver_show(struct resolver *resolver, const struct location *location, enum place place,
                  uint8_t effects, uint16_t rule);

/* Denies or protects `location`, and protects the symlinks that lead to it. */
int resolver_restrict(struct resolver *resolver, const struct location *location,
                      enum bly_effect effect, uint16_t rule);

/* Whether the sandbox could change it, or where its name leads. */
bool resolver_may_change(const struct resolver *resolver, const struct location *location);

/* A mount needs something to cover, so a missing folder is made for as long as the sandbox runs. */
int resolver_make_if_missing(struct resolver *resolver, struct location *location);

/* Makes it read-only if the sandbox could otherwise change it. */
int resolver_protect(struct resolver *resolver, const struct location *location, uint16_t rule);

/* rules.c: the rules that are written in the policy and the baseline. */
int resolve_rules(struct resolver *resolver);

/* toolchains.c: grants what a program needs. `trusted` says that no sandbox could have chosen it.
 */
int resolve_toolchain(struct resolver *resolver, const char *path, uint16_t rule, bool trusted,
                      struct location *out);

/* layouts.c: grants what belongs with one file of a program. It is that file itself if `last`. */
int resolve_layout(struct resolver *resolver, const char *path, uint16_t rule, bool trusted,
                   bool last);

/* virtualenvs.c */
int resolve_virtualenvs(struct resolver *resolver);

/* search_path.c. The first gives null if there is no such program. */
int resolver_find_on_path(struct resolver *resolver, const char *name, const char **out);
int resolver_list_path(struct resolver *resolver, const char *search, strings *out);
int resolve_path_toolchains(struct resolver *resolver);
int resolve_shadowed(struct resolver *resolver);
bool is_program(const char *path);

/* hidden_files.c */
int resolve_hidden_files(struct resolver *resolver);

/* programs.c */
int resolve_command(struct resolver *resolver, const char *command);
int resolve_allowed_program(struct resolver *resolver, const char *name, uint16_t rule);
int resolve_denied_program(struct resolver *resolver, const char *name, uint16_t rule);

/* git.c: protects the repositories that are granted for writing. */
int resolve_git(struct resolver *resolver, const struct request *request);

/* git_user.c: brings the user's settings in, once it is known what the sandbox sees. */
int resolve_git_user(struct resolver *resolver, const struct request *request);

/* image.c. The first two answer for the image if there is one, and else for the host. */
int resolver_locate_system(struct resolver *resolver, const char *path, struct location *out);
const char *resolver_search_path(const struct resolver *resolver);
int resolve_image_home(struct resolver *resolver);
int resolve_cwd(struct resolver *resolver, bool wants_entry);

/* Gives a rule's effects to a path of the image. */
int resolver_allow_in_image(struct resolver *resolver, const struct location *location,
                            uint8_t effects, uint16_t rule);

/* The image's text file at `path`, or null. */
const char *resolver_read_image(struct resolver *resolver, const char *path);

/* A rule that mounts nothing took its file type from the host. This gives it that in `root`. */
int resolver_retype(struct resolver *resolver, const char *root);

/* The effects of the image's files, where no rule says more. */
uint8_t resolver_image_effects(const struct resolver *resolver);

/*
 * root_folder.c and layers.c mount the image wherever the sandbox has nothing else, so they run
 * after the other steps.
 */
int resolve_root_folder(struct resolver *resolver);
int resolve_layers(struct resolver *resolver);

/* own_files.c */
int resolve_own_files(struct resolver *resolver, const struct request *request);

/* environment.c: adds NAME=VALUE to `list`, unless `value` is null. */
int resolver_set(struct resolver *resolver, strings *list, const char *name, const char *value);
int resolve_environment(struct resolver *resolver);

/* stores.c */
int resolve_stores(struct resolver *resolver, const struct request *request);

/* home.c. The second fails, for what `text` names, unless the home lasts. */
int resolve_home(struct resolver *resolver);
int resolver_need_home(const struct resolver *resolver, const char *text);

/* secrets.c */
int resolve_secrets(struct resolver *resolver);

/* network.c */
int resolve_network(struct resolver *resolver);

/* A read-only file with that text, which may cover one of the host's. */
int resolver_create_file(struct resolver *resolver, const char *path, const char *text);

/* private.c: what the sandbox has of its own. It comes last, since grants displace it. */
int resolve_private(struct resolver *resolver);
bool resolver_is_scratch(const struct resolver *resolver, const char *path);

/* etc_files.c */
const char *resolver_user_name(const struct resolver *resolver);
int resolve_etc_files(struct resolver *resolver);

/* A made-up file is read-only, unless it lies in a writable root, where packages replace such. */
uint8_t resolver_own_file_effects(const struct resolver *resolver, const char *path);

/* A file with that text, unless the host's is shown there. */
int resolver_make_up_file(struct resolver *resolver, const char *path, const char *text);
