/* Fetches the value of one secret. No error holds any of it. */
#pragma once

#include "secrets/vault.h"

int source_fetch(struct vault *vault, const char *text, const char **value);
