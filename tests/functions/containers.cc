// Everyday C++. With -DDRIVER, a program that calls the function that its argument names, on seeded inputs.
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

extern "C" {
long total(const std::vector<int> &numbers);
int hashed_find(const std::unordered_map<int, int> &table, int key);
int ordered_find(const std::map<int, int> &table, int key);
long ordered_total(const std::map<int, int> &table);
size_t first_space(const std::string &text);
}

#ifndef DRIVER
long total(const std::vector<int> &numbers) {
    long sum = 0;
    for (int number : numbers) sum += number;
    return sum;
}

template <class Table> static int value_in(const Table &table, int key) {
    auto found = table.find(key);
    return found != table.end() ? found->second : 0;
}

int hashed_find(const std::unordered_map<int, int> &table, int key) {
    return value_in(table, key);
}

int ordered_find(const std::map<int, int> &table, int key) {
    return value_in(table, key);
}

long ordered_total(const std::map<int, int> &table) {
    long sum = 0;
    for (auto [key, value] : table) sum += value;
    return sum;
}

size_t first_space(const std::string &text) {
    size_t at = 0;
    while (text[at] && text[at] != ' ') at++;
    return text.size() - at > 4 ? at : text.empty();
}
#else
#include "trace.h"

int main(int, char **arguments) {
    std::string name = arguments[1];
    for (int round = 0; round < 60; round++) {
        std::vector<int> numbers(below(4) ? below(40) : 0);
        std::unordered_map<int, int> hashed;
        std::map<int, int> ordered;
        std::string text;
        for (int &number : numbers) number = below(200) - 20, hashed[number] = ordered[number] = 1, text += below(20) ? 'a' : ' ';
        int key = below(2) || numbers.empty() ? below(200) - 20 : numbers[0];
        if (name == "total") TRACE(total(numbers), "[0] * %zu", numbers.size());
        if (name == "hashed_find") TRACE(hashed_find(hashed, key), "range(%zu), %d", hashed.size(), key);
        if (name == "ordered_find") TRACE(ordered_find(ordered, key), "range(%zu), %d", ordered.size(), key);
        if (name == "ordered_total") TRACE(ordered_total(ordered), "range(%zu)", ordered.size());
        if (name == "first_space") TRACE(first_space(text), "b'%s'", text.c_str());
    }
}
#endif
