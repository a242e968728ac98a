#include "policy/values.h"

#include <ctype.h>

#include "base/text.h"
#include "policy/policy.h"

#define KIB 1024ULL
#define MIB (KIB * KIB)
#define SNAPSHOT_NAME_MAX 128
#define QUANTITY_MAX (1ULL << 50)

struct unit {
    const char *names;
    uint64_t scale;
};

static bool is_one_of(const char *text, size_t length, const char *words)
{
    char lower[16];

    if (length >= sizeof(lower))
        return false;
    for (size_t i = 0; i < length; i++)
        lower[i] = (char)tolower((unsigned char)text[i]);
    lower[length] = '\0';
    return text_has_word(words, ' ', lower);
}

static bool is_word(const char *text, const char *words)
{
    return is_one_of(text, strlen(text), words);
}

int parse_boolean(const char *text, uint64_t *value)
{
    if (!is_word(text, "true yes on false no off"))
        return fail(EINVAL, "'%s' must be true or false", text);
    *value = is_word(text, "true yes on");
    return 0;
}

int parse_level(const char *text, uint64_t *value)
{
    static const char *const names[] = {"low", "medium", "high", "critical"};

    ARRAY_EACH (name, names) {
        if (is_word(text, *name)) {
            *value = name - names;
            return 0;
        }
    }
    return fail(EINVAL, "'%s' is not a level; use low, medium, high or critical", text);
}

int parse_mode(const char *text, uint64_t *value)
{
    if (!is_word(text, "enforce audit"))
        return fail(EINVAL, "'%s' is not a mode; use enforce or audit", text);
    *value = is_word(text, "audit");
    return 0;
}

int parse_substrate(const char *text, uint64_t *value)
{
    for (int id = 0; id < SUBSTRATE_COUNT; id++) {
        if (is_word(text, substrate_name(id))) {
            *value = id;
            return 0;
        }
    }
    return fail(EINVAL, "'%s' is not a substrate; use native, runc, gvisor or microvm", text);
}

int parse_image(const char *text, uint64_t *value)
{
    if (!*text)
        return fail(EINVAL, "the image's path is empty");
    *value = 1;
    return 0;
}

int parse_snapshot(const char *text, uint64_t *value)
{
    if (strchr(".-", *text) || strlen(text) > SNAPSHOT_NAME_MAX ||
        text[strspn(text, HOME_NAME_LETTERS)])
        return fail(EINVAL,
                    "a snapshot's name has up to %d letters, digits, '.', '_' and '-', and starts "
                    "with a letter or digit",
                    SNAPSHOT_NAME_MAX);
    *value = 1;
    return 0;
}

int parse_home(const char *text, uint64_t *value)
{
    const char *rest = text + strspn(text, HOME_NAME_LETTERS);

    rest = text_after(rest, HOME_PROJECT) ?: rest;
    if (strchr(".-", *text) || strlen(text) > HOME_NAME_MAX ||
        rest[strspn(rest, HOME_NAME_LETTERS)])
        return fail(EINVAL,
                    "a home has a name and not a path: up to %d letters, digits, '.', '_' and '-', "
                    "starting with a letter or digit; " HOME_PROJECT " stands for this folder",
                    HOME_NAME_MAX);
    *value = 1;
    return 0;
}

/* Reads a decimal number and its unit at *cursor. The units end with one whose scale is 0. */
static bool read_quantity(const char **cursor, const struct unit *units, uint64_t *value)
{
    char *at;
    /* This keeps out signs, words such as "inf", and hexadecimal. */
    size_t plain = strspn(*cursor, "0123456789.");
    double number = strtod(*cursor, &at);

    if (plain == 0 || at == *cursor || tolower((unsigned char)(*cursor)[plain]) == 'x')
        return false;
    at += strspn(at, " ");
    size_t length = 0;
    while (isalpha((unsigned char)at[length]))
        length++;
    while (units->scale && !is_one_of(at, length, units->names))
        units++;

    /* The fraction makes up for decimals that a double holds just too low. */
    double scaled = number * (double)units->scale + 1e-6;
    if (!units->scale || !(scaled <= (double)QUANTITY_MAX))
        return false;
    *value = (uint64_t)scaled;
    *cursor = at + length + strspn(at + length, " ");
    return true;
}

static bool read_whole(const char *text, const struct unit *units, uint64_t *value)
{
    return read_quantity(&text, units, value) && !*text;
}

int parse_size(const char *text, uint64_t *value)
{
    static const struct unit units[] = {
        {" b", 1},
        {"k kb ki kib", KIB},
        {"m mb mi mib", MIB},
        {"g gb gi gib", KIB * MIB},
        {"t tb ti tib", MIB * MIB},
        {0},
    };
    uint64_t size;

    if (!read_whole(text, units, &size))
        return fail(EINVAL, "'%s' is not a size such as 512M or 2G", text);
    *value = size;
    return 0;
}

static int parse_size_from(const char *text, uint64_t least, uint64_t *value)
{
    uint64_t size;

    TRY(parse_size(text, &size));
    if (size < least)
        return fail(ERANGE,
                    "'%s' is less than the least that works, %lluK; give a unit, as in 512M", text,
                    least / KIB);
    *value = size;
    return 0;
}

int parse_memory(const char *text, uint64_t *value)
{
    return parse_size_from(text, 4 * MIB, value);
}

int parse_disk(const char *text, uint64_t *value)
{
    return parse_size_from(text, 64 * KIB, value);
}

int parse_duration(const char *text, uint64_t *value)
{
    static const struct unit units[] = {
        {"", 1000},
        {"ms", 1},
        {"s sec secs second seconds", 1000},
        {"m min mins minute minutes", 60000},
        {"h hr hour hours", 3600000},
        {"d day days", 86400000},
        {0},
    };
    uint64_t total = 0, part;
    const char *at = text;

    if (!read_whole(text, units, &total)) {
        /* In a sum every part needs its unit: "1m30" could mean two things. */
        total = 0;
        while (total < QUANTITY_MAX && read_quantity(&at, units + 1, &part))
            total += part;
        if (*at)
            total = 0;
    }
    if (total == 0 || total > 3650 * 86400000ULL)
        return fail(EINVAL, "'%s' is not a time above zero, such as 30s, 5m or 1h30m", text);
    *value = total;
    return 0;
}

int parse_cpus(const char *text, uint64_t *value)
{
    static const struct unit units[] = {{"", 1000}, {"m", 1}, {0}};
    uint64_t thousandths;

    if (!read_whole(text, units, &thousandths) || thousandths < 10 || thousandths > 8192000)
        return fail(EINVAL, "'%s' is not a number of CPUs from 0.01 to 8192, such as 0.5", text);
    *value = thousandths;
    return 0;
}

int parse_pids(const char *text, uint64_t *value)
{
    static const struct unit units[] = {{"", 1000}, {0}};
    uint64_t thousandths;

    if (!read_whole(text, units, &thousandths) || thousandths % 1000 || thousandths == 0 ||
        thousandths > 4000000000)
        return fail(EINVAL, "'%s' is not a whole number of processes from 1 to 4000000", text);
    *value = thousandths / 1000;
    return 0;
}
