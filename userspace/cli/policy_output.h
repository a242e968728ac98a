/* Where `policy init` and `policy learn` put a policy. */
#pragma once

#include "cli/options.h"

struct policy_output {
    const char *path; /* null for standard output */
    int folder;
    bool replaces;
};

/* Fails now if the file is there, so that no work is done in vain. `otherwise` may be "-". */
int policy_output_open(const struct options *options, const struct caller *caller,
                       const char *otherwise, struct policy_output *out);

/* The file appears whole, and follows no symlink. If it cannot, the text is printed instead. */
int policy_output_write(const struct policy_output *output, const struct caller *caller,
                        struct blob text);
void policy_output_close(struct policy_output *output);
