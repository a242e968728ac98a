#include "daemon/login.h"

#include <fcntl.h>
#include <sha2.h>
#include <string.h>
#include <sys/random.h>

#include "base/path.h"
#include "base/replace.h"
#include "base/text.h"
#include "daemon/state_folder.h"

#define HINT_LENGTH 12
#define MAC_LENGTH 40
#define TOKEN_SIZE (HINT_LENGTH + MAC_LENGTH + 1)

int logins_open(struct manager *manager)
{
    const char *path = path_join(manager->arena, manager->settings.state, STATE_TOKEN_SECRET);
    struct blob secret = {(const char *)manager->token_secret, sizeof(manager->token_secret)}, kept;

    NEED(path);
    int result = file_load(manager->arena, AT_FDCWD, path, secret.size, &kept);
    if (result == -ENOENT && getrandom(manager->token_secret, secret.size, 0) < 0)
        return fail_errno("cannot get random bytes");
    if (result == -ENOENT)
        return file_replace(AT_FDCWD, path, secret, 0600);
    TRY(result);
    if (kept.size != secret.size)
        return fail(EBADMSG, "%s is damaged; remove it, which ends every token", path);
    memcpy(manager->token_secret, kept.data, kept.size);
    return 0;
}

/* Each part has a fixed size, so a plain hash with the secret in it is a sound MAC. */
static char *make_token(const struct manager *manager, const struct principal *holder,
                        enum principal_scope scope, const char *id, char token[TOKEN_SIZE])
{
    char mac[SHA256_DIGEST_STRING_LENGTH];
    SHA2_CTX hash;

    SHA256Init(&hash);
    SHA256Update(&hash, manager->token_secret, sizeof(manager->token_secret));
    SHA256Update(&hash, (const uint8_t *)holder->key_hash, KEY_HASH_SIZE);
    SHA256Update(&hash, (const uint8_t *)id, SANDBOX_ID_SIZE);
    SHA256Update(&hash, &(uint8_t){scope}, 1);
    snprintf(token, TOKEN_SIZE, "%.*s%.*s", HINT_LENGTH, holder->key_hash, MAC_LENGTH,
             SHA256End(&hash, mac));
    return token;
}

/* It takes the same time wherever they differ. */
static bool is_same_token(const char *one, const char *other)
{
    unsigned difference = 0;

    for (size_t i = 0; i < TOKEN_SIZE; i++)
        difference |= (unsigned char)(one[i] ^ other[i]);
    return !difference;
}

static struct principal principal_of_key(const struct caller_rights *key)
{
    struct principal principal = {.name = key->number, .account = key->number};

    snprintf(principal.key_name, sizeof(principal.key_name), "%s", key->name);
    snprintf(principal.key_hash, sizeof(principal.key_hash), "%s", key->hash);
    return principal;
}

static int find_key(const struct manager *manager, const char *hash, size_t length,
                    struct principal *out)
{
    VEC_EACH (line, &manager->callers.lines) {
        if (line->hash && strncmp(line->hash, hash, length) == 0) {
            *out = principal_of_key(line);
            return 0;
        }
    }
    return fail(EKEYREJECTED, "the key is wrong, or has been revoked");
}

static int check_token(struct manager *manager, const char *id, const char *token,
                       struct principal *out)
{
    char expected[TOKEN_SIZE];
    struct principal holder;
    struct sandbox_entry *entry;

    if (strlen(token) != TOKEN_SIZE - 1 || find_key(manager, token, HINT_LENGTH, &holder) < 0)
        return fail(EKEYREJECTED, "the token is wrong, or its key has been revoked");
    TRY(entry_find(manager, &holder, id, &entry));
    for (holder.scope = SCOPE_SANDBOX; holder.scope <= SCOPE_PORTS; holder.scope++) {
        if (is_same_token(token, make_token(manager, &holder, holder.scope, entry->id, expected))) {
            memcpy(holder.sandbox, entry->id, SANDBOX_ID_SIZE);
            *out = holder;
            return 0;
        }
    }
    return fail(EKEYREJECTED, "the token is not that sandbox's");
}

bool login_is_public(const struct manager *manager, const struct sandbox_entry *entry,
                     const struct principal *owner)
{
    const struct caller_rights *rights = callers_rights(&manager->callers, owner);
    json_auto_t *labels = json_of_map(json_object_get(entry->description, "labels"));

    return rights && rights->public_ports && json_member(labels, LABEL_PUBLIC_PORTS);
}

static int check_public(const struct manager *manager, const char *id, struct principal *out)
{
    LIST_EACH (entry, &manager->entries) {
        if (!entry->owned || !text_is(entry->id, id))
            continue;
        VEC_EACH (line, &manager->callers.lines) {
            if (!line->hash || line->number != entry->owner)
                continue;
            struct principal owner = principal_of_key(line);
            owner.scope = SCOPE_PUBLIC;
            memcpy(owner.sandbox, entry->id, SANDBOX_ID_SIZE);
            if (login_is_public(manager, entry, &owner))
                return *out = owner, 0;
        }
    }
    return fail(EKEYREJECTED, "the request has no key and no token");
}

int login_check(struct manager *manager, const json_t *request, struct principal *out)
{
    const char *key = json_member(request, "key"), *token = json_member(request, "token"),
               *id = json_member(request, "sandbox") ?: "";
    char hash[SHA256_DIGEST_STRING_LENGTH];

    callers_refresh(&manager->callers);
    if (key)
        return find_key(manager, SHA256Data((const uint8_t *)key, strlen(key), hash), KEY_HASH_SIZE,
                        out);
    return token ? check_token(manager, id, token, out) : check_public(manager, id, out);
}

int login_serve_tokens(struct manager *manager, const struct principal *principal,
                       const json_t *request, int *channel)
{
    char access[TOKEN_SIZE], traffic[TOKEN_SIZE];
    struct sandbox_entry *entry;

    if (!*principal->key_hash)
        return fail(ENOTSUP, "only a caller who came with a key has tokens");
    TRY(entry_find(manager, principal, json_member(request, "sandbox"), &entry));
    return message_send(*channel,
                        json_pack("{ss ss}", "access",
                                  make_token(manager, principal, SCOPE_SANDBOX, entry->id, access),
                                  "traffic",
                                  make_token(manager, principal, SCOPE_PORTS, entry->id, traffic)),
                        NULL, 0);
}
