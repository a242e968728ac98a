/* Renews Vault leases and their token while a sandbox runs, and then revokes the leases. */
#pragma once

#include "secrets/vault.h"

/* Fails unless the token may revoke the leases that reading `path` gives. */
int lease_check_revocable(const struct vault *vault, const char *path);

/* Plans the renewal of a new lease, and with the first that of the token. */
void lease_keep(struct vault *vault, struct vault_read *read);

bool leases_exist(const struct vault *vault);

/* Renews all that is due. Returns the milliseconds until the next renewal, or -1 for never. */
int leases_renew(struct vault *vault);

int leases_revoke(const struct vault *vault);
