/* Calls the function of ordinary.c that its argument names, on seeded inputs. */
#include <stdlib.h>
#include <string.h>

#include "ordinary.h"
#include "trace.h"

void give_up(void) {
    abort();
}

int callback_change(int value) {
    return value + 1;
}

static void call(const char *name) {
    int count = below(40), key = below(80), numbers[64];
    unsigned keys[64];
    uint16_t words[64];
    struct node nodes[64];
    struct tree trees[64];
    for (int at = 0; at < 64; at++) {
        numbers[at] = 2 * at, words[at] = below(4) ? 0xfff0 + below(16) : 0, keys[at] = below(5) ? below(80) : 0;
        nodes[at] = (struct node){at + 1 < count ? &nodes[at + 1] : NULL, numbers[at]};
        trees[at] = (struct tree){2 * at + 1 < count ? &trees[2 * at + 1] : NULL, 2 * at + 2 < count ? &trees[2 * at + 2] : NULL};
    }
    struct job job = {below(8)};
    int *counts = &job.priority;
    registry = &(struct registry){(struct table *)&counts};
#define IS(function) (!strcmp(name, #function))
    if (IS(lower_bound)) {
        SHOW(numbers, count);
        TRACE(lower_bound(numbers, count, key), "%d, %d", count, key);
    } else if (IS(contains)) {
        printf("chain(key="), SHOW(numbers, count);
        TRACE(contains(count ? nodes : NULL, key), "), %d", key);
    } else if (IS(fold_sum)) {
        SHOW(words, 64);
        TRACE(fold_sum(words, key), "%d", key);
    } else if (IS(find_slot)) {
        SHOW(keys, 64);
        TRACE(find_slot(keys, 63, key), "63, %d", key);
    } else if (IS(new_text)) {
        void *volatile earlier = malloc(key);
        free(earlier);
        TRACE(free(new_text(key)), "%d", key);
    } else if (IS(apply_twice)) {
        TRACE(apply_twice(callback_change, key), "..., %d", key);
    } else if (IS(require_positive)) {
        TRACE(require_positive(key + 1), "%d", key + 1);
    } else if (IS(shift_down)) {
        TRACE(shift_down((char *)keys + count, (char *)keys + 20, key), "bytes(%d), bytes(%d), %d", key, key, key);
    } else if (IS(has_members)) {
        TRACE(has_members(), "registry=S(table=S(counts=[%d]))", job.priority);
    } else if (IS(next_is_urgent)) {
        TRACE(next_is_urgent(&(struct link){&job.link}), "S(next=S(container=S(priority=%d)))", job.priority);
    } else {
        TRACE(height(count ? trees : NULL), "%s", count ? "..." : "None");
    }
}

int main(int count, char **arguments) {
    for (int round = 0; round < 60; round++) call(arguments[1]);
}
