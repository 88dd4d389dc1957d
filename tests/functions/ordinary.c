/* Everyday C: loops that fit no formula, an allocation, a callback, and other people's structures. */
#include "ordinary.h"

#include <stdlib.h>
#include <string.h>

volatile int sink;
struct registry *registry;

size_t lower_bound(const int *sorted, size_t count, int wanted) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sorted[middle] < wanted) low = middle + 1;
        else high = middle;
    }
    return low;
}

int contains(const struct node *node, int key) {
    while (node && node->key != key) node = node->next;
    return node != NULL;
}

uint16_t fold_sum(const uint16_t *words, size_t bytes) {
    uint32_t sum = 0;
    for (; bytes >= 2; bytes -= 2) sum += *words++;
    while (sum > UINT16_MAX) sum = (uint16_t)sum + (sum >> 16);
    return ~sum;
}

unsigned find_slot(const unsigned *keys, unsigned mask, unsigned key) {
    unsigned slot = key & mask;
    for (unsigned step = 1; keys[slot] && keys[slot] != key; step++) slot = (slot + step) & mask;
    return slot;
}

char *new_text(size_t size) {
    char *text = malloc(size);
    if (text) *text = 0;
    return text;
}

int apply_twice(int (*change)(int), int value) {
    return change(change(value)) + 1;
}

int require_positive(int value) {
    if (value <= 0) give_up();
    return value;
}

int shift_down(char *to, const char *from, size_t size) {
    memmove(to, from, size);
    return 0;
}

int has_members(void) {
    return is_in_use(registry->table);
}

int next_is_urgent(const struct link *link) {
    const struct job *job = (const void *)((const char *)link->next - offsetof(struct job, link));
    if (job->priority > 3) sink = 1;
    return 0;
}

int height(const struct tree *tree) {
    if (!tree) return 0;
    int left = height(tree->left), right = height(tree->right);
    return 1 + (left > right ? left : right);
}
