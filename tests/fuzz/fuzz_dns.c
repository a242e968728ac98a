/* Queries from the sandbox. */
#include "fuzz.h"
#include "gateway/dns_message.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct dns_question question;
    uint8_t reply[DNS_REPLY_MAX];
    char again[HOST_NAME_SIZE];
    bool valid = dns_question_read(data, size, &question);

    dns_reply_write(data, size, valid ? &question : NULL, DNS_OK,
                    valid ? &(union bly_address){0} : NULL, reply);
    if (valid && question.is_host)
        REQUIRE(host_name_read(question.name, strlen(question.name), again) &&
                strcmp(again, question.name) == 0);
    return 0;
}
