// Answers each word with how often it has been seen. The lock and the exception need no changes.
//
//   concord-c++ -O2 count_words.cpp -lconcord -o count_words
#include <concord.h>

#include <map>
#include <mutex>
#include <stdexcept>
#include <string>

static std::mutex mutex;
static std::map<std::string, int> counts;

static void handle(void *, void *, const uint8_t *request, size_t len, concord_response *response) {
    if (len == 0)
        throw std::invalid_argument("no word");
    std::lock_guard<std::mutex> lock(mutex);
    std::string count = std::to_string(++counts[std::string(request, request + len)]);
    concord_respond(response, count.data(), count.size());
}

int main(int argc, char **argv) {
    concord_app app{};
    app.handle = handle;
    return concord_main(&app, argc, argv);
}
