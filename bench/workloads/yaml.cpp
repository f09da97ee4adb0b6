// yaml-cpp: streams, strings and shared pointers. It emits a document, parses it, walks it and emits it again.
#include "workload.h"
#include <yaml-cpp/yaml.h>

static void emit(YAML::Emitter &out, const char *words, int depth) {
    uint32_t number = next_random();
    if (depth == 0) {
        if (number % 3) out << std::string(words + number % 60000, 1 + number % (training ? 40 : 17));
        else out << number % 10000;
        return;
    }
    bool is_map = number % (training ? 2 : 3);
    if (depth == 1 && number % 5 == 0) out << YAML::Flow;
    out << (is_map ? YAML::BeginMap : YAML::BeginSeq);
    for (int left = 1 + next_random() % 7; left > 0; left--) {
        if (is_map) out << "key" + std::to_string(left * 100 + next_random() % 100);
        emit(out, words, next_random() % depth);
    }
    out << (is_map ? YAML::EndMap : YAML::EndSeq);
}

static long total(const YAML::Node &node) {
    long sum = node.IsScalar() ? node.as<long>(1) : 0;
    for (const auto &child : node) sum += total(node.IsMap() ? node[child.first.Scalar()] : YAML::Node(child));
    return sum;
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const char *words = prose(1 << 16);
    std::string results;
    double start = cpu_seconds();
    for (int round = 0; round < (training ? 120 : 160); round++) {
        YAML::Emitter out;
        emit(out, words, training ? 4 : 5);
        YAML::Node document = YAML::Load(out.c_str());
        results += YAML::Dump(document) + std::to_string(total(document));
    }
    return finish(start, results.data(), results.size());
}
