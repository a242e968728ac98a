/* The files that a sandbox has in place of its logins' own, with placeholders for the tokens. */
#pragma once

#include "secrets/login.h"

typedef VEC(struct login) logins;

/* `home` is the folder that sandbox/home.h describes. The files' other fields stay. */
int stand_ins_write(const char *home, const logins *all);
