// Call-heavy C++: virtual calls, small allocations, maps and streams.
#include "workload.h"
#include <map>
#include <memory>
#include <sstream>
#include <string>

struct Node {
    virtual ~Node() = default;
    virtual int64_t value(int64_t x) const = 0;
};
struct Leaf : Node {
    int64_t constant = next_random() % 100;
    int64_t value(int64_t x) const override { return x ^ constant; }
};
static std::unique_ptr<Node> grow(int depth);
template <int Shift> struct Pair : Node {
    std::unique_ptr<Node> left, right;
    explicit Pair(int depth) : left(grow(depth)), right(grow(depth)) {}
    int64_t value(int64_t x) const override { return left->value(x + 1) + (right->value(x) >> Shift); }
};
static std::unique_ptr<Node> grow(int depth) {
    if (depth <= 0) return std::make_unique<Leaf>();
    if (next_random() % 2) return std::make_unique<Pair<1>>(depth - 1);
    return std::make_unique<Pair<2>>(depth - 2);
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    std::istringstream text(prose(training ? 600000 : 1 << 20));
    std::ostringstream out;
    double start = cpu_seconds();
    std::map<std::string, int> counts;
    for (std::string word; text >> word;) counts[word]++;
    for (const auto &[word, count] : counts) out << word << ' ' << count << ' ' << count / 7.0 << '\n';
    for (int round = 0; round < 200; round++) {
        auto tree = grow(training ? 10 : 12);
        for (int64_t x = 0; x < 100; x++) out << tree->value(x);
    }
    std::string result = out.str();
    return finish(start, result.data(), result.size());
}
