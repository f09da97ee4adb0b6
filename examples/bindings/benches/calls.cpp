// Times generated C++ calls against hand-written calls of the C interface, in interleaved rounds.
#include "features.hpp"
#include <algorithm>
#include <chrono>

enum { ROUNDS = 2001, CALLS = 5000 };

template <class Call> [[gnu::noinline]] static double time(Call call) {
    auto start = std::chrono::steady_clock::now();
    for (int count = 0; count < CALLS; count++) call();
    return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / CALLS;
}

static double median(std::vector<double> values) {
    std::nth_element(values.begin(), values.begin() + ROUNDS / 2, values.end());
    return values[ROUNDS / 2];
}

template <class Generated, class Written> static void compare(const char *name, Generated generated, Written written) {
    std::vector<double> first, second, ratios;
    for (int round = 0; round < ROUNDS; round++) {
        first.push_back(time(generated)), second.push_back(time(written));
        ratios.push_back(first.back() / second.back());
    }
    std::printf("| C++: %s | %.1f | %.1f | %.2f |\n", name, median(first), median(second), median(ratios));
}

int main() {
    halite::module module("features.sbx");
    features::library lib(module);
    auto by_hand = [&](const char *name, const char *signature, std::array<halite_value, 3> arguments) {
        std::uint64_t function;
        halite::result<void>(halite_module_export(module.get(), name, &function)).value();
        return [=, instance = lib.get()] {
            halite_value results[2];
            if (halite_call(instance, function, signature, arguments.data(), results)) std::abort();
        };
    };
    compare("two integers", [&] { lib.add(1, 2); }, by_hand("add", "ii:i", {{{1}, {2}}}));
    auto bits = lib.alloc<features::flags>();
    compare("a pointer", [&] { lib.sum_flags(bits); }, by_hand("sum_flags", "l:l", {{{bits.address()}}}));
    halite::value<features::mixed> value;
    compare("a struct by value", [&] { lib.scale(value, 0); }, by_hand("scale", "dif:di", {}));
}
