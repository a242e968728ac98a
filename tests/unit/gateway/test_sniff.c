#include "gateway/sniff.h"

#include <openssl/ssl.h>

#include "../unit.h"

static size_t real_hello(const char *name, uint8_t *out, int room)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL *tls = SSL_new(context);

    SSL_set_bio(tls, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
    if (name)
        SSL_set_tlsext_host_name(tls, name);
    SSL_connect(tls);
    int size = BIO_read(SSL_get_wbio(tls), out, room);
    SSL_free(tls);
    SSL_CTX_free(context);
    assert_true(size > 0);
    return size;
}

TEST(a_hello_gives_its_name_only_once_it_is_whole)
{
    uint8_t hello[4096];
    char name[HOST_NAME_SIZE];
    size_t size = real_hello("Api.Example.test", hello, sizeof(hello));

    for (size_t cut = 1; cut < size; cut++)
        assert_int_equal(sniff(hello, cut, name), SNIFF_PARTIAL_TLS);
    assert_int_equal(sniff(hello, size, name), SNIFF_TLS);
    assert_string_equal(name, "api.example.test");
    assert_int_equal(sniff(hello, real_hello(NULL, hello, sizeof(hello)), name), SNIFF_TLS);
    assert_string_equal(name, "");
    assert_int_equal(sniff(hello, real_hello("a b", hello, sizeof(hello)), name), SNIFF_MALFORMED);
}

TEST(a_hello_in_records_of_one_byte_is_read_too)
{
    uint8_t hello[4096], cut[6 * sizeof(hello)], *end = cut;
    char name[HOST_NAME_SIZE];
    size_t size = real_hello("a.test", hello, sizeof(hello));

    for (size_t i = 5; i < size; i++)
        end = mempcpy(end, (uint8_t[]){22, 3, 1, 0, 1, hello[i]}, 6);
    assert_int_equal(sniff(cut, end - cut, name), SNIFF_TLS);
    assert_string_equal(name, "a.test");
    cut[6] = 21;
    assert_int_equal(sniff(cut, end - cut, name), SNIFF_MALFORMED);
}

TEST(whatever_a_lenient_server_takes_for_http_is_http)
{
    static const struct {
        const char *text;
        enum sniffed expected;
    } cases[] = {
        {"GET / HTTP/1.1\r\n", SNIFF_HTTP}, {"\r\n\nbrew\t/\x01  http/", SNIFF_HTTP},
        {"PRI * HTTP/2.0\r\n", SNIFF_HTTP}, {"", SNIFF_PARTIAL_TEXT},
        {"GET / HTT", SNIFF_PARTIAL_TEXT},  {"SSH-2.0-OpenSSH_9.2 Debian\r\n", SNIFF_OTHER},
        {"GET key\r\n", SNIFF_OTHER},       {"\x01\x02", SNIFF_OTHER},
        {"\x15\x03\x03", SNIFF_MALFORMED},
    };
    char name[HOST_NAME_SIZE];

    ARRAY_EACH (each, cases)
        assert_int_equal(sniff((const uint8_t *)each->text, strlen(each->text), name),
                         each->expected);
}

TEST(a_long_method_is_http_but_endless_letters_are_not)
{
    static uint8_t text[SNIFF_BYTES_MAX];
    char name[HOST_NAME_SIZE];

    memset(text, 'A', sizeof(text));
    assert_int_equal(sniff(text, sizeof(text), name), SNIFF_OTHER);
    text[4000] = ' ';
    assert_int_equal(sniff(text, sizeof(text), name), SNIFF_MALFORMED);
    memcpy(text + 4000, " / HTTP/1.1", sizeof(" / HTTP/1.1"));
    assert_int_equal(sniff(text, sizeof(text), name), SNIFF_HTTP);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hello_gives_its_name_only_once_it_is_whole),
        cmocka_unit_test(a_hello_in_records_of_one_byte_is_read_too),
        cmocka_unit_test(whatever_a_lenient_server_takes_for_http_is_http),
        cmocka_unit_test(a_long_method_is_http_but_endless_letters_are_not),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
