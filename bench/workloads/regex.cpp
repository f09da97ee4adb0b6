// The standard library's backtracking matcher: deep recursion and calls through std::function.
#include "workload.h"
#include <regex>

int main() {
    std::string text = prose(1 << 18), found;
    double start = cpu_seconds();
    for (const char *pattern : {"\\b(\\w+) \\1\\b", "[aeiou]{3,}\\w*s", "(th|sh|ch)\\w+(e|n)\\n", "\\b\\w{9,} \\w{2} "}) {
        std::regex expression(pattern);
        for (std::sregex_iterator match(text.begin(), text.end(), expression), end; match != end; ++match) found += match->str();
    }
    return finish(start, found.data(), found.size());
}
