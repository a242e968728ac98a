/* A secret as a policy describes it: where its value comes from, and how it is sent. */
#pragma once

#include "netrules/login_source.h"

#define SECRETS_MAX 256
#define SECRET_BYTES_MAX 16384
#define LENT_PREFIX "lent:"

enum source_kind {
    SOURCE_ENV,
    SOURCE_FILE,
    SOURCE_COMMAND,
    SOURCE_VAULT,
    SOURCE_LOGIN,
    SOURCE_LENT, /* by the caller of the agent who creates the sandbox */
};

struct secret_source {
    enum source_kind kind;
    const char *what;          /* all that follows the colon */
    struct login_source login; /* of SOURCE_LOGIN, and otherwise empty */
};

/* No error of these quotes its text, since a value may have been pasted there by mistake. */
int secret_source_parse(struct arena *arena, const char *text, struct secret_source *out);
int secret_name_check(const char *name);
int secret_header_check(const char *header);
int secret_query_check(const char *name);
