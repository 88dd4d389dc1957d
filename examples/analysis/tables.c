/* One hash table in two memory layouts, and an error path that writes a page needlessly.
 *
 *     concord analyze cache tables.c --entry lookup_parallel
 */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { SLOTS = 50000, PAGE_BYTES = 4096 };

static uint32_t slot_of(uint32_t key) {
    return (uint64_t)(key * 0x9e3779b1u) * SLOTS >> 32;
}

/* The first layout: each field has an array of its own. */
uint32_t is_used[SLOTS], keys[SLOTS], versions[SLOTS], owners[SLOTS];
uint64_t deadlines[SLOTS], values[SLOTS];

int64_t lookup_parallel(uint32_t key, uint64_t now) {
    uint32_t slot = slot_of(key);
    if (!is_used[slot] || keys[slot] != key || deadlines[slot] < now) return -1;
    return values[slot] + versions[slot] + owners[slot];
}

/* The second layout: a slot's fields are side by side. */
struct __attribute__((aligned(32))) slot {
    uint32_t is_used, key, version, owner;
    uint64_t deadline, value;
} slots[SLOTS];

int64_t lookup_packed(uint32_t key, uint64_t now) {
    const struct slot *slot = &slots[slot_of(key)];
    if (!slot->is_used || slot->key != key || slot->deadline < now) return -1;
    return slot->value + slot->version + slot->owner;
}

void insert(uint32_t key, uint64_t value) {
    uint32_t slot = slot_of(key);
    is_used[slot] = true, keys[slot] = key, deadlines[slot] = UINT64_MAX, values[slot] = value;
    slots[slot] = (struct slot){true, key, 0, 0, UINT64_MAX, value};
}

/* Clearing the page is wasted work, since nobody reads it after a failure. */
int fetch(uint32_t key, uint64_t now, uint64_t *page) {
    int64_t value = lookup_packed(key, now);
    if (value < 0) {
        memset(page, 0, PAGE_BYTES);
        return -2;
    }
    page[0] = value;
    return 0;
}
