/* Functions whose timing depends on a secret, and forms of them whose timing does not.
 *
 *     concord analyze leaks secrets.c --entry equal --secret secret
 */
#include <stddef.h>
#include <stdint.h>

enum { BLOCK_BYTES = 16 };

int equal(const uint8_t *secret, const uint8_t *guess, size_t len) {
    for (size_t index = 0; index < len; index++) {
        if (secret[index] != guess[index]) return 0;
    }
    return 1;
}

int equal_constant_time(const uint8_t *secret, const uint8_t *guess, size_t len) {
    uint8_t difference = 0;
    for (size_t index = 0; index < len; index++) difference |= secret[index] ^ guess[index];
    return difference == 0;
}

/* Whether a decrypted block ends in n bytes of the value n. */
int is_padded(const uint8_t *secret) {
    uint8_t count = secret[BLOCK_BYTES - 1];
    if (count == 0 || count > BLOCK_BYTES) return 0;
    for (unsigned index = BLOCK_BYTES - count; index < BLOCK_BYTES; index++) {
        if (secret[index] != count) return 0;
    }
    return 1;
}

/* All ones if `a` is below `b`. The compiler must not see that it is a condition, or it may branch on that. */
static uint32_t mask_if_below(uint32_t a, uint32_t b) {
    uint32_t mask = (uint32_t)(((uint64_t)a - b) >> 32);
    __asm__("" : "+r"(mask));
    return mask;
}

int is_padded_constant_time(const uint8_t *secret) {
    uint32_t count = secret[BLOCK_BYTES - 1], wrong = ~mask_if_below(count - 1, BLOCK_BYTES);
    for (uint32_t back = 0; back < BLOCK_BYTES; back++) {
        wrong |= mask_if_below(back, count) & (secret[BLOCK_BYTES - 1 - back] ^ count);
    }
    return wrong == 0;
}

uint8_t substitution[256];

uint8_t substitute(uint8_t input, uint8_t secret) {
    return substitution[input ^ secret];
}

uint8_t substitute_constant_time(uint8_t input, uint8_t secret) {
    uint8_t output = 0;
    for (uint32_t index = 0; index < 256; index++) {
        output |= substitution[index] & mask_if_below(index ^ input ^ secret, 1);
    }
    return output;
}

static void mix(uint32_t *words, int sum, int addend, int target, int rotation) {
    words[sum] += words[addend];
    words[target] = __builtin_rotateleft32(words[target] ^ words[sum], rotation);
}

static void quarter_round(uint32_t *words, int a, int b, int c, int d) {
    mix(words, a, b, d, 16);
    mix(words, c, d, b, 12);
    mix(words, a, b, d, 8);
    mix(words, c, d, b, 7);
}

/* As in RFC 8439. */
void chacha20_block(uint32_t *output, const uint32_t *secret, uint32_t counter, const uint32_t *nonce) {
    uint32_t start[16] = {0x61707865, 0x3320646e, 0x79622d32, 0x6b206574, [12] = counter}, words[16];
    for (int index = 0; index < 8; index++) start[4 + index] = secret[index];
    for (int index = 0; index < 3; index++) start[13 + index] = nonce[index];
    for (int index = 0; index < 16; index++) words[index] = start[index];
    for (int round = 0; round < 20; round++) {
        /* Columns and diagonals take turns. */
        for (int first = 0, slant = round % 2; first < 4; first++) {
            quarter_round(words, first, 4 + (first + slant) % 4, 8 + (first + 2 * slant) % 4, 12 + (first + 3 * slant) % 4);
        }
    }
    for (int index = 0; index < 16; index++) output[index] = words[index] + start[index];
}
