/* strings SIZE...: calls f on two equal strings of each size. */
#include <stdlib.h>
#include <string.h>

long f(char *a, const char *b, size_t size);

int main(int count, char **words) {
    static _Alignas(4096) char a[4096], b[4096];
    for (int word = 1; word < count; word++) {
        size_t size = atoi(words[word]);
        memset(a, 'a', size);
        memset(b, 'a', size);
        a[size] = b[size] = 0;
        f(a, b, size);
    }
}
