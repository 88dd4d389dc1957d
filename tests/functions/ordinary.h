#include <stddef.h>
#include <stdint.h>

struct node {
    struct node *next;
    int key;
};

struct link {
    struct link *next;
};

struct job {
    int priority;
    struct link link;
};

struct tree {
    struct tree *left, *right;
};

/* Only table.c knows what a table is. */
extern struct registry {
    struct table *table;
} *registry;

int is_in_use(const struct table *table);
_Noreturn void give_up(void);

size_t lower_bound(const int *sorted, size_t count, int wanted);
int contains(const struct node *node, int key);
uint16_t fold_sum(const uint16_t *words, size_t bytes);
unsigned find_slot(const unsigned *keys, unsigned mask, unsigned key);
char *new_text(size_t size);
int apply_twice(int (*change)(int), int value);
int require_positive(int value);
int shift_down(char *to, const char *from, size_t size);
int has_members(void);
int next_is_urgent(const struct link *link);
int height(const struct tree *tree);
