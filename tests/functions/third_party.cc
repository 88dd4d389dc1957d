// Calls the function of another project that its argument names, on seeded inputs.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <string>

#include "trace.h"

using byte = uint8_t;

extern "C" {
unsigned long adler32_z(unsigned long, const byte *, size_t);
unsigned long crc32_z(unsigned long, const byte *, size_t);
int inflate_table(int, uint16_t *, unsigned, void *, unsigned *, uint16_t *);
void BZ2_hbMakeCodeLengths(byte *, int *, int, int);
void BZ2_hbCreateDecodeTables(int *, int *, int *, byte *, int, int, int);
int LZ4_compress_default(const byte *, byte *, int, int);
int LZ4_decompress_safe(const byte *, byte *, int, int);
unsigned XXH32(const void *, size_t, unsigned);
int lzma_vli_decode(uint64_t *, size_t *, const byte *, size_t *, size_t);
int _pcre2_valid_utf_8(const byte *, size_t, size_t *);
int utf8_scan(const byte *, size_t, size_t *);
int lre_case_conv(uint32_t *, uint32_t, int);
unsigned luaS_hash(const byte *, size_t, unsigned);
unsigned HIST_count_simple(unsigned *, unsigned *, const void *, size_t);
size_t FSE_readNCount(short *, unsigned *, unsigned *, const void *, size_t);
unsigned long crc32_combine_gen(long);
unsigned long adler32_combine(unsigned long, unsigned long, long);
void BZ2_hbAssignCodes(int *, byte *, int, int, int);
int BZ2_indexIntoF(int, int *);
int lzma_vli_encode(uint64_t, size_t *, byte *, size_t *, size_t);
unsigned lzma_vli_size(uint64_t);
unsigned _pcre2_ord2utf_8(uint32_t, byte *);
int _pcre2_strncmp_8(const byte *, const byte *, size_t);
size_t utf8_decode_buf16(uint16_t *, size_t, const byte *, size_t);
byte *js__pstrcat(byte *, int, const byte *);
bool lre_is_cased(uint32_t);
int luaO_utf8esc(byte *, unsigned long);
int luaO_ceillog2(unsigned);
uint64_t XXH64(const void *, size_t, uint64_t);
size_t FSE_normalizeCount(short *, unsigned, const int *, size_t, unsigned, unsigned);
}

namespace leveldb {
struct Slice {
    const byte *data;
    size_t size;
};
bool ConsumeDecimalNumber(Slice *, uint64_t *);
uint32_t Hash(const char *, size_t, uint32_t);
const char *GetVarint64Ptr(const char *, const char *, uint64_t *);
}

static void call(std::string name) {
    static byte in[512], out[1024];
    static int numbers[3][260];
    static uint16_t lengths[320], work[320];
    size_t size = below(3) ? below(40) : below(300), at = 0;
    unsigned count = 3 + below(30), seed = below(1u << 31), most = 255, bits = 7, cases[4] = {};
    uint64_t value = 0, wide = uint64_t{seed} << 32 >> below(64);
    for (byte &one : in) one = below(8) ? "ab 0129"[below(7)] : below(256);
    for (int &one : numbers[0]) one = below(100);
    auto input = [&] { show_bytes(in, sizeof in); };
    if (name == "adler32_z") {
        printf("%u, ", seed), input();
        TRACE(adler32_z(seed, in, size), "%zu", size);
    } else if (name == "crc32_z") {
        printf("%u, ", seed), show_bytes(in + count, 400);
        TRACE(crc32_z(seed, in + count, size), "%zu", size);
    } else if (name == "inflate_table") {
        // Splitting a code in two keeps the set complete.
        std::fill(lengths, lengths + 2, 1);
        for (unsigned made = 2; made < count; made++) at = below(made), at = lengths[at] < 15 ? at : 0, lengths[made] = ++lengths[at];
        static uint32_t codes[2048];
        void *table = codes;
        printf("1, "), SHOW(lengths, 320);
        TRACE(inflate_table(1, lengths, count, &table, &bits, work), "%u, [[...] * 2048], [7], [0] * 320", count);
    } else if (name == "BZ2_hbMakeCodeLengths") {
        printf("bytes(260), "), SHOW(numbers[0], 260);
        TRACE(BZ2_hbMakeCodeLengths(out, numbers[0], count, 7), "%u, 7", count);
    } else if (name == "BZ2_hbCreateDecodeTables") {
        for (byte &one : in) one = 1 + below(9);
        printf("*[[0] * 260] * 3, "), input();
        TRACE(BZ2_hbCreateDecodeTables(numbers[0], numbers[1], numbers[2], in, 1, 9, count), "1, 9, %u", count);
    } else if (name == "LZ4_compress_default") {
        input();
        TRACE(LZ4_compress_default(in, out, size, 4 * count), "bytes(1024), %zu, %u", size, 4 * count);
    } else if (name == "LZ4_decompress_safe") {
        int packed = LZ4_compress_default(in, out, size, sizeof out);
        if (!below(4)) out[below(packed)] = below(256);
        show_bytes(out, sizeof out);
        TRACE(LZ4_decompress_safe(out, in, packed, sizeof in), "bytes(512), %d, 512", packed);
    } else if (name == "XXH32") {
        input();
        TRACE(XXH32(in, size, seed), "%zu, %u", size, seed);
    } else if (name == "lzma_vli_decode") {
        for (byte &one : in) one = below(256) | (below(2) ? 128 : 0);
        printf("[0], None, "), input();
        TRACE(lzma_vli_decode(&value, nullptr, in, &at, size), "[0], %zu", size);
    } else if (name == "_pcre2_valid_utf_8" || name == "utf8_scan") {
        for (; at < 300; at += 12) memcpy(in + at, below(30) ? "aé€😀bc" : "abc\xe2\x82z\xf8zzzzz", 12);
        input();
        TRACE((name == "utf8_scan" ? utf8_scan : _pcre2_valid_utf_8)(in, size, &at), "%zu, [0]", size);
    } else if (name == "lre_case_conv") {
        seed %= below(2) ? 0x600 : 0x2200;
        TRACE(lre_case_conv(cases, seed, count % 3), "[0] * 4, %u, %u", seed, count % 3);
    } else if (name == "luaS_hash") {
        input();
        TRACE(luaS_hash(in, size, seed), "%zu, %u", size, seed);
    } else if (name == "HIST_count_simple") {
        printf("[0] * 256, [255], "), input();
        TRACE(HIST_count_simple((unsigned *)numbers[1], &most, in, size), "%zu", size);
    } else if (name == "FSE_readNCount") {
        for (byte &one : in) one = below(256);
        in[0] &= 0xf3, printf("[0] * 256, [255], [7], "), input();
        TRACE(FSE_readNCount((short *)numbers[1], &most, &bits, in, size), "%zu", size);
    } else if (name == "crc32_combine_gen") {
        TRACE(crc32_combine_gen(seed >> count), "%u", seed >> count);
    } else if (name == "adler32_combine") {
        TRACE(adler32_combine(seed, wide, size - 3), "%u, %lu, %ld", seed, wide, size - 3);
    } else if (name == "BZ2_hbAssignCodes") {
        for (byte &one : in) one = 1 + below(9);
        printf("[0] * 260, "), input();
        TRACE(BZ2_hbAssignCodes(numbers[0], in, 2, 9, count), "2, 9, %u", count);
    } else if (name == "BZ2_indexIntoF") {
        std::sort(numbers[0], numbers[0] + 260);
        printf("%u, ", count), SHOW(numbers[0], 260);
        TRACE(BZ2_indexIntoF(count, numbers[0]), " ");
    } else if (name == "lzma_vli_encode") {
        TRACE(lzma_vli_encode(wide, nullptr, out, &at, size), "%lu, None, bytes(1024), [0], %zu", wide, size);
    } else if (name == "lzma_vli_size") {
        TRACE(lzma_vli_size(wide), "%lu", wide);
    } else if (name == "_pcre2_ord2utf_8") {
        TRACE(_pcre2_ord2utf_8(seed >> count % 32, out), "%u, bytes(8)", seed >> count % 32);
    } else if (name == "_pcre2_strncmp_8") {
        memcpy(out, in, sizeof in), out[count]++;
        input(), show_bytes(out, sizeof in);
        TRACE(_pcre2_strncmp_8(in, out, size), "%zu", size);
    } else if (name == "utf8_decode_buf16") {
        memcpy(in + count, "é€😀", 9);
        printf("[0] * 320, %u, ", count), input();
        TRACE(utf8_decode_buf16(work, count, in, size), "%zu", size);
    } else if (name == "js__pstrcat") {
        memset(out, 'a', count), out[count] = in[below(30)] = 0;
        show_bytes(out, sizeof out), printf("%zu, ", size), input();
        TRACE(js__pstrcat(out, size, in), " ");
    } else if (name == "lre_is_cased") {
        TRACE(lre_is_cased(seed % 0x2200), "%u", seed % 0x2200);
    } else if (name == "luaO_utf8esc") {
        TRACE(luaO_utf8esc(out, seed >> count % 32), "bytes(8), %u", seed >> count % 32);
    } else if (name == "luaO_ceillog2") {
        TRACE(luaO_ceillog2(seed >> count % 32), "%u", seed >> count % 32);
    } else if (name == "XXH64") {
        input();
        TRACE(XXH64(in, size, wide), "%zu, %lu", size, wide);
    } else if (name == "FSE_normalizeCount") {
        int total = std::accumulate(numbers[0], numbers[0] + count + 1, 0);
        printf("[0] * 320, %zu, ", 5 + size % 4), SHOW(numbers[0], 260);
        TRACE(FSE_normalizeCount((short *)work, 5 + size % 4, numbers[0], total, count, seed % 2), "%d, %u, %u", total, count, seed % 2);
    } else if (name == "Hash") {
        input();
        TRACE(leveldb::Hash((char *)in, size, seed), "%zu, %u", size, seed);
    } else if (name == "GetVarint64Ptr") {
        for (byte &one : in) one = below(256) | (below(2) ? 128 : 0);
        input();
        TRACE(leveldb::GetVarint64Ptr((char *)in, (char *)in + size % 12, &value), "..., [0], overlap=True");
    } else {
        std::fill(in, in + below(24), '0' + below(10));
        leveldb::Slice slice{in, size};
        printf("S(data_="), input();
        TRACE(leveldb::ConsumeDecimalNumber(&slice, &value), "size_=%zu), [0]", size);
    }
}

int main(int, char **arguments) {
    for (int round = 0; round < 40; round++) call(arguments[1]);
}
