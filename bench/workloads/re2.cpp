// RE2: compiles patterns, and searches lines with and without captures, which takes it through each of its engines.
#include "workload.h"
#include <re2/re2.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const char *timed[] = {"(\\w+)ee(\\w*)", "\\b([st]h\\w+) (\\w+)", "(?i)(A[a-m]+N)\\s+(\\pL{3,5})\\b", "^(\\w+) .* (\\w+)$"};
    const char *trained[] = {"(o+[^ ]*t) (.)", "(\\w{7,})\\s(a|e|in)", "^([a-n]+)(.*)s$", "(?i)\\b(T\\w*?E)(\\pL)"};
    std::string text = prose(training ? 500000 : 900000), results;
    std::vector<std::string> lines;
    for (char *line = strtok(text.data(), "\n"); line; line = strtok(nullptr, "\n")) lines.push_back(line);
    double start = cpu_seconds();
    for (const char *pattern : training ? trained : timed) {
        RE2 expression(pattern);
        CHECK(expression.ok());
        for (std::string line : lines) {
            std::string first, second;
            if (RE2::PartialMatch(line, expression, &first, &second)) results += second + first;
            if (RE2::GlobalReplace(&line, expression, "<\\2\\1>") > 1) results += line;
        }
    }
    for (size_t at = 0; at < 1500; at++) {
        RE2 expression("(" + RE2::QuoteMeta(lines[at].substr(0, 6)) + (training ? "|x+y)[a-f]{1,3}" : ")+\\w*(s|ed)?\\b"));
        for (size_t other = at; other < at + 10; other++) results += '0' + RE2::PartialMatch(lines[other], expression);
    }
    return finish(start, results.data(), results.size());
}
