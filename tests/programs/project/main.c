/* Prints the library's answer, and whether the library ran probes. With an argument, it loads the
 * library from there. */
#include <concord.h>
#include <dlfcn.h>
#include <stdio.h>

long collatz_steps(long limit) __attribute__((weak));

/* Stands in for the runtime: raises this thread's signal, with a slow path that only counts. */
long slow_paths;
__attribute__((naked)) static void slow_path(void) { __asm__("incq slow_paths(%rip)\n ret"); }

CONCORD_NO_PROBES int main(int argc, char **argv) {
    long (*volatile run)(long) = argc > 1 ? (long (*)(long))dlsym(dlopen(argv[1], RTLD_NOW), "collatz_steps") : collatz_steps;
    long quiet = run(10000);
    __asm__ volatile("mov %0, %%fs:0x68\n movw $-1, %%fs:0x60" : : "r"(slow_path), "m"(slow_paths) : "memory");
    long signalled = run(10000);
    __asm__ volatile("movw $0, %%fs:0x60" : "+m"(slow_paths) : : "memory");
    printf("%ld %ld %s\n", quiet, signalled, slow_paths ? "probed" : "unprobed");
}
