#include "ordinary.h"

struct table {
    int *counts;
};

extern volatile int sink;

int is_in_use(const struct table *table) {
    if (table->counts[0]) sink = 1;
    return 0;
}
