/* `bailey audit verify` */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/text.h"
#include "cli/json_output.h"
#include "cli/verbs.h"
#include "telemetry/chain.h"

#define USUAL_LOG "/var/lib/baileyd/audit.jsonl"
#define FINDINGS_MAX 100

static int note(json_t *findings, const char *file, uint64_t line)
{
    if (json_array_size(findings) < FINDINGS_MAX)
        NEED(json_array_append_new(findings, json_pack("{so* sI so}", "file", json_text(file),
                                                       "line", (json_int_t)line, "finding",
                                                       json_text(error_message()))) == 0);
    return 0;
}

static int check_lines(struct chain_check *check, FILE *stream, const char *path, json_t *findings)
{
    SCOPED_FREE char *line = NULL;
    size_t capacity = 0;
    uint64_t number = 0;

    for (ssize_t length; (length = getline(&line, &capacity, stream)) > 0;) {
        number++;
        while (length > 0 && (line[length - 1] == '\n' || line[length - 1] == '\r'))
            length--;
        if (length > 0 && chain_check_line(check, (struct blob){line, length}) < 0)
            TRY(note(findings, path, number));
    }
    return feof(stream) ? 0 : fail_errno("cannot read %s", path);
}

/* An old log that is missing between others shows as a gap. */
static int check_file(struct chain_check *check, const char *path, bool is_old, json_t *findings)
{
    FILE *stream = fopen(path, "re");

    if (!stream)
        return is_old && errno == ENOENT ? 0 : fail_errno("cannot open %s", path);
    int result = check_lines(check, stream, path, findings);
    fclose(stream);
    return result;
}

static int report(const struct options *options, const struct chain_check *check, json_t *findings)
{
    json_auto_t *head = check->head.seq
                            ? json_sprintf("%" PRIu64 ":%s", check->head.seq, check->head.hash)
                            : json_null();

    if (options->json)
        return json_write(STDOUT_FILENO,
                          json_pack("{sb sI sI sO sO}", "intact", !json_array_size(findings),
                                    "first", (json_int_t)check->first, "unchained",
                                    (json_int_t)check->unchained, "head", head, "findings",
                                    findings));
    JSON_EACH (each, findings) {
        if (json_member(each, "file"))
            printf("%s:%" PRIu64 ": ", json_member(each, "file"), json_count(each, "line"));
        puts(json_member(each, "finding"));
    }
    if (json_array_size(findings))
        return 0;
    if (check->unchained)
        printf("The first %" PRIu64 " lines are from before the chain, and cannot be checked.\n",
               check->unchained);
    if (check->head.seq)
        printf("Lines %" PRIu64 " to %" PRIu64
               " of the chain are intact. Keep the head elsewhere:\n%s\n",
               check->first, check->head.seq, json_string_value(head) ?: "");
    else
        puts("The log is empty.");
    return 0;
}

int verb_audit_verify(struct options *options, const struct caller *caller)
{
    const char *path = options->word_count ? options->words[0] : USUAL_LOG;
    json_auto_t *findings = json_array();
    struct chain_check check = {0};

    (void)caller;
    NEED(findings);
    if (options->word_count > 1)
        return fail(EINVAL, "audit verify takes one log, and finds its old ones itself");
    if (options->head)
        TRY(chain_head_parse(options->head, &check.kept));
    for (int age = AUDIT_OLD_LOGS; age >= 0; age--) {
        const char *file = age ? arena_printf(options->policy.arena, "%s.%d", path, age) : path;

        NEED(file);
        TRY(check_file(&check, file, age, findings));
    }
    if (chain_check_end(&check) < 0)
        TRY(note(findings, NULL, 0));
    return report(options, &check, findings) ?: json_array_size(findings) > 0;
}
