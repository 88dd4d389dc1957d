// A loop that is inlined twice over: from the standard library into a method, and from there into the handler.
#include <concord.h>

#include <algorithm>
#include <list>
#include <string>

struct Words {
    std::list<std::string> all{256, "word"};

    bool are_longer(size_t limit) const {
        size_t seen = 0;
        return std::any_of(all.begin(), all.end(), [&](auto &word) { return (seen += word.size()) > limit; });
    }
};

static void handle(void *app, void *, const uint8_t *request, size_t len, concord_response *response) {
    if (len < 2 || request[1] == 0) throw 0;
    bool found = static_cast<Words *>(app)->are_longer(4 * request[1]);
    concord_respond(response, &found, 1);
}

int main(int argc, char **argv) {
    Words words;
    concord_app app{};
    app.handle = handle;
    app.app = &words;
    return concord_main(&app, argc, argv);
}
