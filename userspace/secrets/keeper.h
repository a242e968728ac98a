/* Keeps a sandbox's logins good for as long as it runs. */
#pragma once

#include "secrets/stand_in.h"

/* How often the files are looked at. */
#define KEEPER_MILLISECONDS 1000

/* Gives the login its value, if it has one. A token that has expired is refreshed first. */
int keeper_start(struct arena *arena, struct login *login);

/* Says so if there are logins and none has a value. */
int keeper_warn_if_none(struct arena *arena, const logins *all);

/* Whether its value may change while the sandbox runs. */
bool keeper_watches(const struct login *login);

/* Refreshes it if that is due, and follows its file. Returns whether it has a new value. */
bool keeper_tend(struct arena *arena, struct login *login);
