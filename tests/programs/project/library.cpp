#include <stdexcept>

extern "C" long collatz_steps(long limit) {
    long steps = 0;
    for (long start = 1; start < limit; start++)
        try {
            for (long n = start;; steps++) {
                if (n == 1 && start % 1000 == 0)
                    throw std::range_error("done");
                if (n == 1)
                    break;
                n = n % 2 ? 3 * n + 1 : n / 2;
            }
        } catch (const std::range_error &) {
        }
    return steps;
}
