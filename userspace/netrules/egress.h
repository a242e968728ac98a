/* The matcher for host names and requests, which the gateway and `policy why` share. */
#pragma once

#include "base/arena.h"
#include "match_net.h"
#include "netrules/url.h"

#define EGRESS_DEFAULT "default-deny"
#define EGRESS_ONCE "approved-once"

enum egress_role {
    EGRESS_ALLOW,
    EGRESS_DENY,
    EGRESS_SECRET, /* a host in a secret's `to` */
};

struct egress_rule {
    enum egress_role role;
    const char *text;
    const char *label;
    size_t secret;     /* for EGRESS_SECRET, the place of the secret in its policy */
    bool only;         /* and whether the host is sent no other credential, on any port */
    const char *query; /* and the parameter that gets the value, or null */
    bool of_login;     /* for EGRESS_DENY, whether it is that of a login's token server */
    struct host_rule host;
};

struct egress {
    VEC(struct egress_rule) rules;
    struct bly_table table; /* the address rules */
    strings labels;         /* of the table's rules, by number */
    strings placeholders;   /* of the secrets, where a gateway knows them */
};

struct ruling {
    bool allowed;
    bool opened; /* each request must be judged, so the gateway terminates TLS */
    const char *rule;
    const char *remedy; /* null where an allow rule for the target is the remedy */
    const char *reason; /* for a refusal that is not about where the request goes; or null */
};

#define RULING_DEFAULT ((struct ruling){.rule = EGRESS_DEFAULT})

/* Whether it refuses only because no rule allows. */
bool ruling_is_default(struct ruling ruling);

struct egress_request {
    const char *name;
    uint16_t port;
    bool tls;
    const char *method, *path; /* the path with its query */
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

/* The same for a request that the user has approved, which only a restriction can refuse. */
struct ruling egress_decide_approved(const struct egress *egress,
                                     const struct egress_request *request);

/* Whether a rule with that role covers the name on any port; and whether one does with no wildcard.
 */
bool egress_covers(const struct egress *egress, enum egress_role role, const char *name);
bool egress_spells_out(const struct egress *egress, enum egress_role role, const char *name);

/* Whether each request to that port is judged, and whether a secret is sent with those. */
bool egress_opens_port(const struct egress *egress, const char *name, uint16_t port,
                       uint8_t protocol);
bool egress_has_secret_for(const struct egress *egress, const char *name, uint16_t port,
                           uint8_t protocol);

/* Whether a secret allows the host, which would end with the first method rule for it. */
bool egress_allows_by_secret(const struct egress *egress, const char *name);

/* Whether a rule denies the name on every port, so that it must not even be looked up. */
bool egress_denies_name(const struct egress *egress, const char *name);

/* Judges `full`, which a search domain made of an allowed name. Only its restrictions count. */
struct ruling egress_decide_completed(const struct egress *egress, const char *full, uint16_t port,
                                      uint8_t protocol);

/* Whether the verdict on a request to this host depends on its method and path. */
bool egress_judges_paths(const struct egress *egress, const char *name, uint16_t port);

/* The rule of a secret with `only` for this host, or null. */
const struct egress_rule *egress_find_only(const struct egress *egress, const char *name);

/* The refusal, under such a rule, of a request that carries another credential. */
struct ruling egress_refuse_credential(const struct egress_rule *only, const char *reason);

/* Whether `rule` is a secret's, and names this host on any port. */
bool egress_is_secret_of(const struct egress_rule *rule, const char *name);

/* Whether `rule` sends its secret with this request. */
bool egress_sends_secret(const struct egress_rule *rule, const struct egress_request *request);

/* An address that the sandbox gave, and one that an allowed name resolved to. */
struct ruling egress_decide_address(const struct egress *egress, const struct bly_destination *to);
struct ruling egress_decide_resolved(const struct egress *egress, const char *name, bool of_cluster,
                                     const struct bly_destination *to);
