/* The variables that tell a gateway of the host's proxy, and clients of the gateway's CA. */
#pragma once

#include "plan/resolve/resolve.h"

#define JAVA_VARIABLE "JAVA_TOOL_OPTIONS"
#define JAVA_STORE_OPTION "-Djavax.net.ssl.trustStore="

static const char *const trust_variables[] = {
    "SSL_CERT_FILE",      "CURL_CA_BUNDLE",    "GIT_SSL_CAINFO",
    "REQUESTS_CA_BUNDLE", "PIP_CERT",          "NODE_EXTRA_CA_CERTS",
    "AWS_CA_BUNDLE",      "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
};

static inline const char *either_variable(const char *upper, const char *lower)
{
    const char *value = getenv(lower);

    value = value && *value ? value : getenv(upper);
    return value && *value ? value : NULL;
}

/* The CA store that the caller has chosen in place of the system's, or null. */
static inline const char *network_own_store(void)
{
    const char *path = getenv("SSL_CERT_FILE");

    return path && *path ? path : NULL;
}

static inline void network_find_proxy(struct network_files *files)
{
    files->proxy = either_variable("HTTPS_PROXY", "https_proxy");
    files->no_proxy = either_variable("NO_PROXY", "no_proxy");
}
