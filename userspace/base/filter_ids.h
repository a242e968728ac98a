/* What the seccomp filter holds in place of the sandbox's ids, until it is installed. */
#pragma once

#define FILTER_OWN_UID 0xb1d00001U
#define FILTER_OWN_GID 0xb1d00002U

/* The same in place of the errno of a chmod with a setuid or setgid bit. */
#define FILTER_CHMOD 0xfffeU
