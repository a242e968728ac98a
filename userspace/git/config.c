#include "git/config.h"

#include <ctype.h>
#include <strings.h>

#include "base/text.h"

#define KEY_CHARACTERS LETTERS_AND_DIGITS "-"
/* Each key repeats its section, so a long one would multiply the size of the text. */
#define SECTION_MAX 1024

struct config_reader {
    struct arena *arena;
    struct blob text;
    size_t at;
    char *word; /* what is being read, with room for the whole text */
    size_t length;
    const char *prefix; /* of the keys in this section */
    size_t header, header_end;
};

/* The end of the text is one more line end. */
static char next(struct config_reader *reader)
{
    const char *data = reader->text.data;

    if (reader->at == reader->text.size)
        return '\n';
    if (data[reader->at] == '\r' && reader->at + 1 < reader->text.size &&
        data[reader->at + 1] == '\n')
        reader->at++;
    return data[reader->at++];
}

static bool is_blank(char character)
{
    return character == ' ' || character == '\t' || character == '\r';
}

static int malformed(const struct config_reader *reader)
{
    size_t line = 1;

    for (size_t at = 0; at + 1 < reader->at; at++)
        line += reader->text.data[at] == '\n';
    return fail(EINVAL, "line %zu is malformed", line);
}

static int take_word(struct config_reader *reader, const char **out)
{
    NEED(*out = arena_strndup(reader->arena, reader->word, reader->length));
    reader->length = 0;
    return 0;
}

static bool read_subsection(struct config_reader *reader)
{
    char character;

    while (is_blank(character = next(reader)))
        continue;
    if (character != '"')
        return false;
    reader->word[reader->length++] = '.';
    while ((character = next(reader)) != '"') {
        if (character == '\\')
            character = next(reader);
        if (character == '\n')
            return false;
        reader->word[reader->length++] = character;
    }
    return next(reader) == ']';
}

static int read_header(struct config_reader *reader)
{
    char character;

    reader->header = reader->at - 1;
    while (strchr(KEY_CHARACTERS ".", character = next(reader)))
        reader->word[reader->length++] = (char)tolower(character);
    if (!(character == ']' || (is_blank(character) && read_subsection(reader))) ||
        reader->length == 0 || reader->length > SECTION_MAX)
        return malformed(reader);
    reader->header_end = reader->at;
    return take_word(reader, &reader->prefix);
}

static int read_value(struct config_reader *reader, const char **out)
{
    static const char escapes[] = "tbn\\\"", meanings[] = "\t\b\n\\\"";
    bool quoted = false, comment = false;
    size_t solid = 0; /* the length without the blanks at the end */

    for (char character; (character = next(reader)) != '\n';) {
        if ((comment |= !quoted && (character == '#' || character == ';')))
            continue;
        if (!quoted && is_blank(character)) {
            if (reader->length)
                reader->word[reader->length++] = character;
            continue;
        }
        if (character == '"') {
            quoted = !quoted;
        } else if (character != '\\') {
            reader->word[reader->length++] = character;
        } else if ((character = next(reader)) != '\n') {
            const char *escape = strchr(escapes, character);

            if (!escape)
                return malformed(reader);
            reader->word[reader->length++] = meanings[escape - escapes];
        }
        solid = reader->length;
    }
    reader->length = solid;
    return quoted ? malformed(reader) : take_word(reader, out);
}

static int name_setting(const struct config_reader *reader, struct git_setting *setting)
{
    const char *dot = strchr(reader->prefix, '.');
    char *key = arena_printf(reader->arena, "%s.%s", reader->prefix, setting->name);

    NEED(key);
    char *name = strrchr(key, '.');
    for (char *at = name; *at; at++)
        *at = (char)tolower(*at);
    setting->key = setting->form = key;
    setting->section = reader->prefix;
    if (!dot)
        return 0;
    setting->subsection = dot + 1;
    NEED(setting->section = arena_strndup(reader->arena, key, dot - reader->prefix));
    NEED(setting->form = arena_printf(reader->arena, "%s.*%s", setting->section, name));
    return 0;
}

static int read_setting(struct config_reader *reader, char character, git_settings *out)
{
    struct git_setting setting = {
        .start = reader->at - 1, .header = reader->header, .header_end = reader->header_end};

    while (setting.start > 0 && is_blank(reader->text.data[setting.start - 1]))
        setting.start--;
    for (; strchr(KEY_CHARACTERS, character); character = next(reader))
        reader->word[reader->length++] = character;
    TRY(take_word(reader, &setting.name));
    while (character == ' ' || character == '\t')
        character = next(reader);
    if (!strchr(LOWER_CASE UPPER_CASE, *setting.name ?: '-') || !strchr("=\n", character))
        return malformed(reader);
    if (character == '=')
        TRY(read_value(reader, &setting.value));
    setting.end = reader->at;
    TRY(name_setting(reader, &setting));
    return VEC_PUSH(reader->arena, out, setting);
}

int git_config_parse(struct arena *arena, struct blob text, git_settings *out)
{
    struct config_reader reader = {.arena = arena, .text = text, .prefix = ""};

    if (text.size == 0)
        return 0;
    if (text.size > GIT_CONFIG_BYTES_MAX || memchr(text.data, '\0', text.size))
        return fail(EINVAL, "it is not text, or is larger than %d MiB", GIT_CONFIG_BYTES_MAX >> 20);
    NEED(reader.word = arena_alloc(arena, text.size, 1));
    reader.at = byte_order_mark_size(text);
    while (reader.at < text.size) {
        char character = next(&reader);

        if (character == '#' || character == ';')
            while (next(&reader) != '\n')
                continue;
        else if (character == '[')
            TRY(read_header(&reader));
        else if (character != '\n' && !is_blank(character))
            TRY(read_setting(&reader, character, out));
    }
    return 0;
}

static void print_escaped(FILE *stream, const char *text)
{
    for (; *text; text++) {
        if (strchr("\"\\\n", *text))
            fputc('\\', stream);
        fputc(*text == '\n' ? 'n' : *text, stream);
    }
}

bool git_same_section(const struct git_setting *one, const struct git_setting *other)
{
    size_t length = strrchr(one->key, '.') - one->key;

    return strrchr(other->key, '.') == other->key + length &&
           strncmp(one->key, other->key, length) == 0;
}

void git_config_print(FILE *stream, const struct git_setting *setting,
                      const struct git_setting *previous)
{
    const char *value = setting->value;

    if (!previous || !git_same_section(setting, previous)) {
        fprintf(stream, "[%s%s", setting->section, setting->subsection ? " \"" : "");
        print_escaped(stream, setting->subsection ?: "");
        fputs(setting->subsection ? "\"]\n" : "]\n", stream);
    }
    fprintf(stream, "\t%s", setting->name);
    if (value) {
        bool quoted = strpbrk(value, "#;\r\t") || *value == ' ' || text_ends_with(value, " ");

        fputs(quoted ? " = \"" : " = ", stream);
        print_escaped(stream, value);
        fputs(quoted ? "\"" : "", stream);
    }
    fputc('\n', stream);
}

bool git_setting_in(const struct git_setting *setting, const char *list)
{
    return text_has_word(list, ' ', setting->form) ||
           (*setting->section && text_has_word(list, ' ', setting->section));
}

const struct git_setting *git_setting_find(const git_settings *settings, const char *key)
{
    for (size_t i = settings->count; i-- > 0;)
        if (text_is(settings->at[i].key, key))
            return &settings->at[i];
    return NULL;
}

bool git_setting_is_on(const struct git_setting *setting)
{
    static const char *const off[] = {"", "0", "false", "no", "off", "umask"};

    ARRAY_EACH (word, off)
        if (!setting || (setting->value && strcasecmp(setting->value, *word) == 0))
            return false;
    return true;
}
