/* Prints its arguments, its environment and what it does on SIGPIPE, and exits with 42. */
#include <signal.h>
#include <stdio.h>

int main(int count, char **arguments, char **environment) {
    while (*arguments) puts(*arguments++);
    while (*environment) puts(*environment++);
    puts(signal(SIGPIPE, SIG_DFL) == SIG_IGN ? "ignored" : "default");
    return 42;
}
