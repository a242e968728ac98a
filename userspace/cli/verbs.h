/* Each verb returns bailey's exit status, or a failure for main() to report. */
#pragma once

#include "cli/options.h"

int verb_run(struct options *options, const struct caller *caller);
int verb_doctor(struct options *options, const struct caller *caller);
int verb_policy_check(struct options *options, const struct caller *caller);
int verb_policy_why(struct options *options, const struct caller *caller);
int verb_policy_init(struct options *options, const struct caller *caller);
int verb_policy_learn(struct options *options, const struct caller *caller);
int verb_policy_test(struct options *options, const struct caller *caller);
int verb_policy_diff(struct options *options, const struct caller *caller);
int verb_policy_presets(struct options *options, const struct caller *caller);
int verb_policy_schema(struct options *options, const struct caller *caller);
int verb_review_list(struct options *options, const struct caller *caller);
int verb_review_diff(struct options *options, const struct caller *caller);
int verb_review_apply(struct options *options, const struct caller *caller);
int verb_review_discard(struct options *options, const struct caller *caller);
int verb_home_list(struct options *options, const struct caller *caller);
int verb_home_remove(struct options *options, const struct caller *caller);
int verb_image_pull(struct options *options, const struct caller *caller);
int verb_image_list(struct options *options, const struct caller *caller);
int verb_image_rm(struct options *options, const struct caller *caller);
int verb_image_prune(struct options *options, const struct caller *caller);
int verb_snapshot(struct options *options, const struct caller *caller);
int verb_snapshot_list(struct options *options, const struct caller *caller);
int verb_snapshot_rm(struct options *options, const struct caller *caller);
int verb_fork(struct options *options, const struct caller *caller);
int verb_pause(struct options *options, const struct caller *caller);
int verb_resume(struct options *options, const struct caller *caller);
int verb_verify(struct options *options, const struct caller *caller);
int verb_create(struct options *options, const struct caller *caller);
int verb_exec(struct options *options, const struct caller *caller);
int verb_attach(struct options *options, const struct caller *caller);
int verb_kill(struct options *options, const struct caller *caller);
int verb_cp(struct options *options, const struct caller *caller);
int verb_file_read(struct options *options, const struct caller *caller);
int verb_file_write(struct options *options, const struct caller *caller);
int verb_file_list(struct options *options, const struct caller *caller);
int verb_file_stat(struct options *options, const struct caller *caller);
int verb_file_rename(struct options *options, const struct caller *caller);
int verb_file_remove(struct options *options, const struct caller *caller);
int verb_file_watch(struct options *options, const struct caller *caller);
int verb_rm(struct options *options, const struct caller *caller);
int verb_mcp(struct options *options, const struct caller *caller);
int verb_ps(struct options *options, const struct caller *caller);
int verb_events(struct options *options, const struct caller *caller);
int verb_update(struct options *options, const struct caller *caller);
int verb_approve(struct options *options, const struct caller *caller);
int verb_audit_verify(struct options *options, const struct caller *caller);
int verb_hook(struct options *options, const struct caller *caller);
int verb_unpin(struct options *options, const struct caller *caller);
