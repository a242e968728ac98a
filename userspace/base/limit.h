/* The limit on open descriptors, which many mounts or deep folders would reach. */
#pragma once

/* Raises it as far as this process may. */
void descriptor_limit_raise(void);

/* Puts back the caller's own, for a program that may rely on it. */
int descriptor_limit_restore(void);
