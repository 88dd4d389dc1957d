/* For `concord analyze`: names for values, and cost contracts. See docs/contracts.md. */
#ifndef CONCORD_MODEL_H
#define CONCORD_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Gives `value`, which interfaces then call `name`. It adds no instruction of its own, but puts the value in a
 * register, in every build. */
#define CONCORD_NAME(name, value)                                                                  \
    __extension__({                                                                                \
        uint64_t concord_named = (value);                                                          \
        __asm__ volatile("0: .pushsection .concord_names\n.quad 0b\n.asciz \"" #name "\", \"%0\"\n" \
                         ".popsection"                                                             \
                         : "+r"(concord_named));                                                   \
        (__typeof__(value))concord_named;                                                          \
    })

/* A function `concord_model_F`, with the arguments of `F`, is analysed in its place and costs only what it
 * charges. Only such a model may call these, which no library defines. */

/* A number from `least` to `most` that the state decides. Interfaces take it as the keyword `OWNER_NAME`, after
 * the variable that `owner` points to, or as `NAME` if that is null. */
uint64_t concord_unknown(const void *owner, const char *name, uint64_t least, uint64_t most);

/* Like `concord_unknown`, for bytes in memory. */
void *concord_unknown_memory(const void *owner, const char *name);

/* Says that `size` bytes get values that no input gives. With `SIZE_MAX`, that is the rest of their object. */
void concord_overwrite(void *bytes, uint64_t size);

/* Adds to the cost. `misses` are accesses that are likely to miss every cache. */
void concord_charge(uint64_t instructions, uint64_t accesses, uint64_t misses);

/* Says that the instructions and accesses charged may each be wrong by `most`. Merging allows for that error. */
void concord_uncertain(uint64_t most);

#ifdef __cplusplus
}
#endif
#endif
