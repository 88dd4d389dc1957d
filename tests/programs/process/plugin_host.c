/* Answers "throw" by calling the plug-in THROWER, which throws, and anything else with the number of exceptions
 * that the plug-in's C++ library takes to be in flight. */
#include <concord.h>
#include <dlfcn.h>
#include <stdlib.h>

static void handle(void *plugin, void *local, const uint8_t *request, size_t len,
                   concord_response *response) {
    int (*function)(void) = dlsym(plugin, *request == 't' ? "throw_one" : "count_in_flight");
    concord_respond(response, &(char){'0' + function()}, 1);
}

int main(int argc, char **argv) {
    void *plugin = dlopen(THROWER, RTLD_NOW | RTLD_LOCAL);
    return concord_main(&(concord_app){.handle = handle, .app = plugin}, argc, argv);
}
