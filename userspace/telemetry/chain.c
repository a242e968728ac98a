#include "telemetry/chain.h"

#include <inttypes.h>
#include <sha2.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"

#define HASH_LENGTH (CHAIN_HASH_SIZE - 1)
#define LINK_FORMAT ",\"seq\":%" PRIu64 ",\"prev\":\"%s\""
#define HASH_FORMAT ",\"hash\":\"%s\"}"
#define HASH_MEMBER_SIZE (sizeof(HASH_FORMAT) - sizeof("%s") + HASH_LENGTH)
#define NO_HASH "0000000000000000000000000000000000000000000000000000000000000000"

void chain_extend(struct chain_head *head, struct blob line, char suffix[CHAIN_SUFFIX_MAX])
{
    int size = snprintf(suffix, CHAIN_SUFFIX_MAX, LINK_FORMAT, head->seq + 1,
                        head->seq ? head->hash : NO_HASH);
    SHA2_CTX hash;

    SHA256Init(&hash);
    SHA256Update(&hash, (const uint8_t *)line.data, line.size - 1);
    SHA256Update(&hash, (const uint8_t *)suffix, size);
    snprintf(suffix + size, CHAIN_SUFFIX_MAX - size, HASH_FORMAT "\n",
             SHA256End(&hash, head->hash));
    head->seq++;
}

bool chain_read(struct blob line, struct chain_head *own, char previous[CHAIN_HASH_SIZE])
{
    char end[CHAIN_SUFFIX_MAX] = "", again[CHAIN_SUFFIX_MAX], digits[20];
    size_t size = line.size < sizeof(end) ? line.size : sizeof(end) - 1;
    const char *start = NULL;

    memcpy(end, line.data + line.size - size, size);
    for (const char *at = end; (at = strstr(at, ",\"seq\":")); at++)
        start = at;
    if (!start || sscanf(start,
                         ",\"seq\":%19[" DIGITS "],\"prev\":\"%64[" HEX_DIGITS
                         "]\",\"hash\":\"%64[" HEX_DIGITS "]",
                         digits, previous, own->hash) != 3)
        return false;
    own->seq = strtoull(digits, NULL, 10);
    size_t length =
        snprintf(again, sizeof(again), LINK_FORMAT HASH_FORMAT, own->seq, previous, own->hash);
    return own->seq && strlen(own->hash) == HASH_LENGTH && length == (size_t)(end + size - start) &&
           text_is(start, again);
}

int chain_check_line(struct chain_check *check, struct blob line)
{
    char previous[CHAIN_HASH_SIZE], actual[CHAIN_HASH_SIZE];
    const struct chain_head before = check->head;
    struct chain_head own;

    if (!chain_read(line, &own, previous)) {
        check->unchained += !before.seq;
        return before.seq ? fail(EBADMSG, "the line after %" PRIu64 " has no hash", before.seq) : 0;
    }
    check->head = own;
    check->first = check->first ?: own.seq;
    check->found_kept |= own.seq == check->kept.seq && text_is(own.hash, check->kept.hash);
    if (!text_is(SHA256Data((const uint8_t *)line.data, line.size - HASH_MEMBER_SIZE, actual),
                 own.hash))
        return fail(EBADMSG, "line %" PRIu64 " of the chain was edited", own.seq);
    /* The oldest log may begin anywhere, but an earlier release's lines come only before the first.
     */
    if (!before.seq && !check->unchained)
        return 0;
    if (own.seq > before.seq + 1)
        return fail(EBADMSG,
                    "there is a gap: lines %" PRIu64 " to %" PRIu64 " of the chain are missing",
                    before.seq + 1, own.seq - 1);
    if (own.seq <= before.seq)
        return fail(EBADMSG, "the chain goes back from line %" PRIu64 " to %" PRIu64, before.seq,
                    own.seq);
    if (!text_is(previous, before.seq ? before.hash : NO_HASH))
        return fail(EBADMSG, "line %" PRIu64 " of the chain was edited, or else the next",
                    before.seq);
    return 0;
}

int chain_check_end(const struct chain_check *check)
{
    uint64_t kept = check->kept.seq;

    if (check->unchained && !check->head.seq)
        return fail(EBADMSG, "no line has a hash");
    if (!kept || check->found_kept)
        return 0;
    if (kept > check->head.seq)
        return fail(EBADMSG,
                    "the log was cut: it ends at line %" PRIu64
                    " of the chain, and the head is line %" PRIu64,
                    check->head.seq, kept);
    if (kept < check->first)
        return fail(EBADMSG,
                    "the head is line %" PRIu64
                    " of the chain, which was rotated away or cut off; the log begins at %" PRIu64,
                    kept, check->first);
    return fail(EBADMSG, "the log was rewritten: line %" PRIu64 " of the chain is not the head's",
                kept);
}

int chain_head_parse(const char *text, struct chain_head *out)
{
    size_t digits = strspn(text, DIGITS);
    const char *hash = text + digits + 1;

    if (text[digits] != ':' || digits > 19 || !(out->seq = strtoull(text, NULL, 10)) ||
        strspn(hash, HEX_DIGITS) != HASH_LENGTH || hash[HASH_LENGTH])
        return fail(EINVAL, "a head is SEQ:HASH, as audit verify prints it");
    memcpy(out->hash, hash, CHAIN_HASH_SIZE);
    return 0;
}
