/* The architecture that this build is for, as OCI images and seccomp name it, and its loader.
 * The name for seccomp needs linux/audit.h, which the init lacks. */
#pragma once

#if defined(__x86_64__)
#define ARCHITECTURE_OCI "amd64"
#define ARCHITECTURE_SECCOMP AUDIT_ARCH_X86_64
#define ARCHITECTURE_LOADER "/lib64/ld-linux-x86-64.so.2"
#elif defined(__aarch64__) && defined(__AARCH64EL__)
#define ARCHITECTURE_OCI "arm64"
#define ARCHITECTURE_SECCOMP AUDIT_ARCH_AARCH64
#define ARCHITECTURE_LOADER "/lib/ld-linux-aarch64.so.1"
#else
#error "bailey runs on x86-64 and arm64"
#endif
