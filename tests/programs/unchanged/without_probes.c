#include "check.h"

void spin_without_probes(volatile atomic_bool *until) {
    while (!*until) continue;
}

void *wait_without_probes(void *unused) {
    check_stays_at_home();
    return NULL;
}
