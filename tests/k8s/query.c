/* Usage: query ADDRESS SIZE. Sends a DNS query, padded to SIZE, whose answer no socket will take.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv)
{
    static const char query[8192] = "id\1\0\0\1\0\0\0\0\0\0\6stolen\4test\0\0\1\0\1";
    struct sockaddr_in other = {AF_INET, htons(9), {inet_addr("198.18.0.9")}, {0}};
    int fd = socket(AF_INET, SOCK_DGRAM, 0);

    if (argc != 3)
        return 2;
    struct sockaddr_in resolver = {AF_INET, htons(53), {inet_addr(argv[1])}, {0}};
    size_t size = strtoul(argv[2], NULL, 10) % sizeof(query);
    int sent = connect(fd, (struct sockaddr *)&other, sizeof(other)) == 0 &&
               sendto(fd, query, size, 0, (struct sockaddr *)&resolver, sizeof(resolver)) >= 0;
    puts(sent ? "ok" : strerrorname_np(errno));
    return 0;
}
