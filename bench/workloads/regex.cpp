// The standard library's backtracking matcher: deep recursion and calls through std::function.
#include "workload.h"
#include <regex>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const char *timed[] = {"\\b(\\w+) \\1\\b", "[aeiou]{3,}\\w*s", "(th|sh|ch)\\w+(e|n)\\n", "\\b\\w{9,} \\w{2} "};
    const char *trained[] = {"\\w+ee\\w*", "(a|an|to) +[b-m]\\w?", "\\n[^ ]*t\\b", "s(\\w)\\1.{2,5}?o"};
    std::string text = prose(training ? 150000 : 1 << 18), found;
    double start = cpu_seconds();
    for (const char *pattern : training ? trained : timed) {
        std::regex expression(pattern);
        for (std::sregex_iterator match(text.begin(), text.end(), expression), end; match != end; ++match) found += match->str();
    }
    return finish(start, found.data(), found.size());
}
