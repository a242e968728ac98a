/* Trades a login's refresh token for a new token (RFC 6749, section 6), and saves that in its file.
 */
#pragma once

#include "secrets/login.h"

/*
 * Does nothing if the file has meanwhile got another token than the login's. It is -EACCES if the
 * server refuses, and no other try would help.
 */
int login_refresh(const struct login *login);
