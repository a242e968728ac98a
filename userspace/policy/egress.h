/* What may leave a sandbox by name: the one matcher of the gateway and of `policy why`. */
#pragma once

#include "base/arena.h"
#include "match_net.h"
#include "policy/url.h"

#define EGRESS_DEFAULT "default-deny"

enum egress_role {
    EGRESS_ALLOW,
    EGRESS_DENY,
    EGRESS_SECRET, /* a host in a secret's `to` */
};

struct egress_rule {
    enum egress_role role;
    const char *text;
    const char *label;
    size_t secret; /* for EGRESS_SECRET, the place of the secret in its policy */
    struct host_rule host;
};

struct egress {
    VEC(struct egress_rule) rules;
    struct bly_table table; /* the address rules */
    strings labels;         /* of the table's rules, by number */
};

struct ruling {
    bool allowed;
    bool opened; /* each request must be judged, so the gateway ends TLS */
    const char *rule;
    const char *remedy; /* null where an allow rule for the target is the remedy */
};

struct egress_request {
    const char *name;
    uint16_t port;
    bool tls;
    const char *method, *path;
};

/* Refuses what cannot be a host in a secret's `to`. */
int egress_check_secret_host(const char *text);

/* Parses `rule.text`, which must outlive `egress`. */
int egress_add(struct arena *arena, struct egress *egress, struct egress_rule rule);

/* Refuses a method rule that a rule for its whole host would make pointless. */
int egress_check(const struct egress *egress);

/* Whether some host has a secret or a method rule, so that the sandbox needs a CA. */
bool egress_opens_tls(const struct egress *egress);

/* Names are spelt as host_name_read() gives them. */
struct ruling egress_decide_lookup(const struct egress *egress, const char *name);
struct ruling egress_decide_connect(const struct egress *egress, const char *name, uint16_t port,
                                    uint8_t protocol);
struct ruling egress_decide_request(const struct egress *egress,
                                    const struct egress_request *request);

/* Whether the verdict on a request to this host depends on its method and path. */
bool egress_judges_paths(const struct egress *egress, const char *name, uint16_t port);

/* Whether `rule` sends its secret with this request. */
bool egress_sends_secret(const struct egress_rule *rule, const struct egress_request *request);

/* An address that the sandbox gave, and one that an allowed name resolved to. */
struct ruling egress_decide_address(const struct egress *egress, const struct bly_destination *to);
struct ruling egress_decide_resolved(const struct egress *egress, const char *name, bool of_cluster,
                                     const struct bly_destination *to);
